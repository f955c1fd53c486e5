//! Prepares the tokens of one statement for `sqlparser`.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::error::{Error, Result};
use crate::limits::{CHAIN_LENGTH, NESTING};

/// Whether `token` is this word, in any case and without backticks.
pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Drops trailing commas, and leaves a word a keyword only where Spark's grammar has it.
///
/// `sqlparser` accepts the clauses of every dialect. Without their keywords it refuses them, and `user`, `at` or `top`
/// are plain names.
pub(super) fn prepare(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut prepared: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut in_query = false;
    for (index, token) in tokens.iter().enumerate() {
        in_query |= is_word(&token.token, "select");
        let ahead = |count: usize| tokens.get(index + count).map_or(&Token::EOF, |token| &token.token);
        let before = prepared.last().map_or(&Token::EOF, |token| &token.token);
        let ends_list = matches!(ahead(1), Token::RParen | Token::EOF) || (in_query && is_word(ahead(1), "from"));
        if token.token == Token::Comma && ends_list && !matches!(before, Token::Comma | Token::LParen) {
            continue;
        }
        let mut token = token.clone();
        if let Token::Word(word) = &mut token.token
            && !is_keyword(word.keyword, before, [ahead(1), ahead(2), ahead(3)])
        {
            word.keyword = Keyword::NoKeyword;
        }
        prepared.push(token);
    }
    prepared
}

fn is_keyword(keyword: Keyword, before: &Token, [next, second, third]: [&Token; 3]) -> bool {
    use Keyword::*;
    if *before == Token::Period || matches!(next, Token::Period | Token::Arrow) {
        return false;
    }
    match keyword {
        WINDOW => matches!(next, Token::Word(_)) && is_word(second, "as") && *third != Token::EOF,
        EXISTS => *next == Token::LParen && ["select", "with", "values"].iter().any(|word| is_word(second, word)),
        ROLLUP | CUBE => *next == Token::LParen || is_word(before, "with"),
        GROUPING => is_word(next, "sets"),
        SORT | CLUSTER | DISTRIBUTE | PARTITION | GROUP | ORDER => is_word(next, "by") || is_word(before, "within"),
        FILTER | PIVOT | TABLESAMPLE => *next == Token::LParen,
        VIEW => is_word(before, "lateral"),
        SELECT | FROM | WHERE | BY | HAVING | QUALIFY | LIMIT | OFFSET | AS | WITH | RECURSIVE | VALUES | SETS => true,
        JOIN | ON | USING | INNER | LEFT | RIGHT | FULL | OUTER | CROSS | SEMI | ANTI | NATURAL | LATERAL => true,
        FOR | SYSTEM_TIME | OF | UNPIVOT | UNION | INTERSECT | EXCEPT | MINUS | ALL | DISTINCT => true,
        CASE | WHEN | THEN | ELSE | END | AND | OR | NOT | IN | IS | NULL | TRUE | FALSE | UNKNOWN | BETWEEN => true,
        LIKE | ILIKE | RLIKE | REGEXP | ESCAPE | DIV | ASC | DESC | NULLS | FIRST | LAST | WITHIN => true,
        OVER | ROWS | RANGE | UNBOUNDED | PRECEDING | FOLLOWING | CURRENT | ROW | IGNORE | RESPECT => true,
        _ => false,
    }
}

/// The clauses that a message may point at.
pub(super) fn clauses(tokens: &[TokenWithSpan]) -> Vec<(String, Location)> {
    const CLAUSES: [&str; 7] = ["WATERMARK FOR", "JOIN", "GROUP BY", "ORDER BY", "LIMIT", "DISTINCT", "OVER"];
    let clause = |pair: &[TokenWithSpan]| {
        let starts = |clause: &&str| clause.split(' ').zip(pair).all(|(word, token)| is_word(&token.token, word));
        Some((CLAUSES.into_iter().find(starts)?.trim_end_matches(" FOR").to_owned(), pair[0].span.start))
    };
    tokens.windows(2).filter_map(clause).collect()
}

/// What is open inside one bracket or `CASE`.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Operators since the start of the current expression.
    operators: usize,
    /// Joins and unions.
    relations: usize,
}

/// Refuses a statement whose syntax tree would be too deep to walk, or even to drop.
pub(super) fn check_depth(tokens: &[TokenWithSpan], file: &str) -> Result<()> {
    use Keyword::*;
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for TokenWithSpan { token, span } in tokens {
        let keyword = if let Token::Word(word) = token { word.keyword } else { NoKeyword };
        match (token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, CASE) => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::replace(&mut level, Level { is_case: keyword == CASE, ..Level::default() }));
            }
            (Token::RParen | Token::RBracket, _) => level = outer.pop().unwrap_or(level),
            (_, END) if level.is_case => level = outer.pop().unwrap_or(level),
            (Token::Comma, _) => level.operators = 0,
            (_, WHEN) if level.is_case => level.operators = 0,
            (_, JOIN | UNION | INTERSECT | EXCEPT | MINUS | LATERAL | PIVOT | UNPIVOT) => level.relations += 1,
            (_, AND | OR | NOT | IS | IN | BETWEEN | LIKE | ILIKE | RLIKE | REGEXP | DIV) => level.operators += 1,
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), _) => {}
            _ => level.operators += 1,
        }
        let problem = if outer.len() > NESTING {
            format!("brackets and CASEs are nested more than {NESTING} deep. Name the inner parts with views")
        } else if outer.iter().chain([&level]).map(|level| level.operators + level.relations).sum::<usize>()
            > CHAIN_LENGTH
        {
            format!("more than {CHAIN_LENGTH} operators, joins or unions in a row. Use IN (…), or a table")
        } else {
            continue;
        };
        return Err(Error::new(problem).at(file, span.start));
    }
    Ok(())
}
