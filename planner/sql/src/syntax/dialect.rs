//! Spark's expression grammar, where it differs from `sqlparser`'s.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, ObjectName, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::forms;
use super::tokens::is_word;

pub(super) type Parsed<T> = Result<T, ParserError>;

#[derive(Debug)]
pub(super) struct Spark;

macro_rules! supported {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for Spark {
    supported!(
        supports_bang_not_operator,
        supports_bitwise_shift_operators,
        supports_cross_join_constraint,
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_select_expr_star,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_concatenation,
        supports_table_versioning,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn is_identifier_start(&self, c: char) -> bool {
        self.is_identifier_part(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    /// Keeps the parser from trying a broken `CASE` again as a name, which hides the real fault.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::NoKeyword
    }

    fn is_select_item_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        explicit || *keyword == Keyword::END || self.is_column_alias(keyword, parser)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        use Keyword::*;
        if parser.consume_token(&Token::Tilde) {
            // `sqlparser` would take a following product into the operand.
            let operand = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp));
            return Some(operand.map(|expr| Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: Box::new(expr) }));
        }
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        let next = &parser.peek_nth_token_ref(1).token;
        match word.keyword {
            CASE | NOT | NULL | TRUE | FALSE | EXISTS => return None,
            SELECT | FROM | WHERE | GROUP | ORDER | HAVING | UNION | JOIN | ON | AS | AND | OR | WHEN | THEN | ELSE => {
                return Some(parser.expected("an expression", parser.peek_token()));
            }
            _ if *next == Token::Arrow => return None,
            _ => {}
        }
        let name =
            Ident { value: word.value.clone(), quote_style: word.quote_style, span: parser.peek_token_ref().span };
        let is_call = *next == Token::LParen;
        parser.advance_token();
        Some(match forms::special(parser, &name) {
            Some(parsed) => parsed,
            None if is_call => parser.parse_function(ObjectName::from(vec![name])),
            None => Ok(Expr::Identifier(name)),
        })
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::StringConcat => self.prec_value(Precedence::PlusMinus),
            Token::ShiftLeft | Token::ShiftRight | Token::CustomBinaryOperator(_) => {
                self.prec_value(Precedence::PlusMinus) - 1
            }
            Token::Colon | Token::ExclamationMark | Token::Tilde | Token::Arrow => self.prec_unknown(),
            _ => return None,
        }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed<Expr>> {
        let left = || Box::new(left.clone());
        let right = |parser: &mut Parser| parser.parse_subexpr(precedence).map(Box::new);
        if is_word(&parser.peek_token_ref().token, "div") {
            parser.advance_token();
            let op = BinaryOperator::MyIntegerDivide;
            Some(right(parser).map(|right| Expr::BinaryOp { left: left(), op, right }))
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            // `sqlparser` would take a following AND into the right side.
            Some(right(parser).map(|right| Expr::IsDistinctFrom(left(), right)))
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Some(right(parser).map(|right| Expr::IsNotDistinctFrom(left(), right)))
        } else if parser.consume_token(&Token::DoubleColon) {
            Some(forms::cast_to(parser, *left(), false))
        } else {
            None
        }
    }
}
