//! Expressions with a syntax of their own. Most become plain calls, and types stay text.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, TypedString, Value,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::dialect::Parsed;
use super::interval;
use super::tokens::is_word;

pub(super) fn eat_word(parser: &mut Parser, word: &str) -> bool {
    let found = is_word(&parser.peek_token_ref().token, word);
    if found {
        parser.advance_token();
    }
    found
}

/// Takes all of the words, or none.
pub(super) fn eat_words(parser: &mut Parser, words: &[&str]) -> bool {
    words.iter().enumerate().all(|(index, word)| is_word(&parser.peek_nth_token_ref(index).token, word))
        && words.iter().all(|word| eat_word(parser, word))
}

fn expect_word(parser: &mut Parser, word: &str) -> Parsed<()> {
    if eat_word(parser, word) { Ok(()) } else { parser.expected(word, parser.peek_token()) }
}

/// Parses the rest of the form that `name` begins, if it begins one.
pub(super) fn special(parser: &mut Parser, name: &Ident) -> Option<Parsed<Expr>> {
    if name.quote_style.is_some() {
        return None;
    }
    let lower = name.value.to_ascii_lowercase();
    let form: fn(&mut Parser, &Ident) -> Parsed<Expr> = match (lower.as_str(), &parser.peek_token_ref().token) {
        ("interval", _) => return interval::parse(parser, name.span),
        ("date" | "timestamp" | "timestamp_ntz" | "timestamp_ltz", Token::SingleQuotedString(_)) => {
            let data_type = named_type(lower);
            let typed = |value| Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false });
            return Some(parser.parse_value().map(typed));
        }
        ("cast" | "try_cast", Token::LParen) => cast,
        ("extract", Token::LParen) => extract,
        ("substring" | "substr", Token::LParen) => |parser, name| separated(parser, name, &["from", "for"]),
        ("overlay", Token::LParen) => |parser, name| separated(parser, name, &["placing", "from", "for"]),
        ("position", Token::LParen) => position,
        ("trim", Token::LParen) => trim,
        ("struct", Token::LParen) => structure,
        _ => return None,
    };
    parser.advance_token();
    Some(form(parser, name).and_then(|expr| parser.expect_token(&Token::RParen).map(|_| expr)))
}

fn call(name: &str, at: &Ident, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::with_span(at.span, name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

fn named_type(text: String) -> DataType {
    DataType::Custom(ObjectName::from(vec![Ident::new(text)]), vec![])
}

/// Takes the tokens of one type, and gives them back as text.
pub(super) fn type_text(parser: &mut Parser) -> Parsed<String> {
    let first = parser.next_token();
    if !matches!(first.token, Token::Word(_)) {
        return parser.expected("a type", first);
    }
    let mut text = first.token.to_string();
    if is_word(&first.token, "interval") {
        while interval::is_unit(&parser.peek_token_ref().token) || is_word(&parser.peek_token_ref().token, "to") {
            text += &format!(" {}", parser.next_token().token);
        }
    } else if is_word(&first.token, "double") {
        eat_word(parser, "precision");
    } else if is_word(&first.token, "timestamp") && eat_words(parser, &["without", "time", "zone"]) {
        return Ok("TIMESTAMP_NTZ".to_owned());
    } else if is_word(&first.token, "timestamp") {
        eat_words(parser, &["with", "local", "time", "zone"]);
    }
    let mut open = 0;
    while open > 0 || matches!(parser.peek_token_ref().token, Token::LParen | Token::Lt | Token::Neq) {
        let after_word = matches!(parser.get_current_token().token, Token::Word(_));
        let token = parser.next_token();
        match &token.token {
            Token::LParen | Token::Lt => open += 1,
            Token::RParen | Token::Gt => open -= 1,
            Token::ShiftRight => open -= 2,
            Token::CustomBinaryOperator(_) => open -= 3,
            Token::Word(_) if after_word => text.push(' '),
            Token::EOF => return parser.expected("the > or ) that closes the type", token),
            _ => {}
        }
        match &token.token {
            Token::Word(word) if word.quote_style.is_some() => text += &format!("`{}`", word.value.replace('`', "``")),
            // Only a field's comment is a string, and it means nothing.
            Token::SingleQuotedString(_) => text += " ''",
            other => text += &other.to_string(),
        }
        if open > crate::limits::NESTING as i32 {
            return parser.expected("a type that is nested less deeply", token);
        } else if open <= 0 {
            break;
        }
    }
    Ok(text)
}

pub(super) fn cast_to(parser: &mut Parser, expr: Expr, or_null: bool) -> Parsed<Expr> {
    let kind = if or_null { CastKind::TryCast } else { CastKind::Cast };
    Ok(Expr::Cast { kind, expr: Box::new(expr), data_type: named_type(type_text(parser)?), array: false, format: None })
}

fn cast(parser: &mut Parser, name: &Ident) -> Parsed<Expr> {
    let expr = parser.parse_expr()?;
    expect_word(parser, "AS")?;
    cast_to(parser, expr, name.value.eq_ignore_ascii_case("try_cast"))
}

fn extract(parser: &mut Parser, name: &Ident) -> Parsed<Expr> {
    let field = Expr::value(Value::SingleQuotedString(parser.parse_identifier()?.value));
    expect_word(parser, "FROM")?;
    Ok(call("date_part", name, vec![field, parser.parse_expr()?]))
}

/// Arguments that commas or these words separate.
fn separated(parser: &mut Parser, name: &Ident, words: &[&str]) -> Parsed<Expr> {
    let mut args = vec![parser.parse_expr()?];
    for word in words {
        if !eat_word(parser, word) && !parser.consume_token(&Token::Comma) {
            break;
        }
        args.push(parser.parse_expr()?);
    }
    Ok(call(&name.value, name, args))
}

fn position(parser: &mut Parser, name: &Ident) -> Parsed<Expr> {
    use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
    let mut args = vec![parser.parse_subexpr(super::dialect::Spark.prec_value(Precedence::Between))?];
    if eat_word(parser, "in") || parser.consume_token(&Token::Comma) {
        args.extend(parser.parse_comma_separated(Parser::parse_expr)?);
    }
    Ok(call("locate", name, args))
}

fn trim(parser: &mut Parser, name: &Ident) -> Parsed<Expr> {
    let is_column = matches!(parser.peek_nth_token_ref(1).token, Token::RParen | Token::Comma | Token::Period);
    let sides = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "trim")];
    let side = sides.into_iter().find(|(word, _)| !is_column && eat_word(parser, word));
    // The characters come first, as in Spark's functions of two arguments.
    let mut args = Vec::new();
    if !eat_word(parser, "from") {
        args.push(parser.parse_expr()?);
        if !eat_word(parser, "from") && !parser.consume_token(&Token::Comma) {
            return Ok(call(side.map_or("trim", |(_, function)| function), name, args));
        }
    }
    args.push(parser.parse_expr()?);
    Ok(call(side.map_or("trim", |(_, function)| function), name, args))
}

fn structure(parser: &mut Parser, _name: &Ident) -> Parsed<Expr> {
    let field = |parser: &mut Parser| {
        let expr = parser.parse_wildcard_expr()?;
        match eat_word(parser, "as") {
            true => Ok(Expr::Named { expr: Box::new(expr), name: parser.parse_identifier()? }),
            false => Ok(expr),
        }
    };
    Ok(Expr::Struct { values: parser.parse_comma_separated0(field, Token::RParen)?, fields: vec![] })
}
