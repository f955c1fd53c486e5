//! Reading types from Spark's DDL.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Result, plan_datafusion_err};

use super::{DURATION, INTERVAL, INTERVAL_DAY, TIMESTAMP_NTZ, array_of, map_of};

const MAX_NESTING: usize = 64;

/// Reads a type (`ARRAY<INT>`), or a list of fields (`a INT, b STRING`) as a struct. Types nest at most 64 deep.
///
/// It also reads the JSON that Spark writes for a type.
pub fn parse_ddl_type(text: &str) -> Result<DataType> {
    let result = whole_type(text).or_else(|as_type| {
        if text.trim_start().starts_with(['{', '"']) {
            return super::json::parse(text);
        }
        let mut start = Parser(text);
        let is_list = start.name().is_ok() && !start.0.trim().is_empty() && !start.eat("<") && !start.eat("(");
        if is_list { Parser::whole(text, |parser| parser.fields(0)) } else { Err(as_type) }
    });
    result.map_err(|why| plan_datafusion_err!("cannot read the type '{text}': {why}"))
}

pub(super) fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn whole_type(text: &str) -> Parsed<DataType> {
    Parser::whole(text, |parser| parser.data_type(0))
}

pub(super) fn struct_of(fields: Vec<Field>) -> Parsed<DataType> {
    let mut names = std::collections::HashSet::new();
    match fields.iter().find(|field| !names.insert(field.name())) {
        Some(repeated) => Err(format!("the field `{}` appears twice", repeated.name())),
        None => Ok(DataType::Struct(fields.into())),
    }
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn whole(text: &'a str, read: impl FnOnce(&mut Self) -> Parsed<DataType>) -> Parsed<DataType> {
        let mut parser = Self(text);
        let ty = read(&mut parser)?;
        if parser.0.trim().is_empty() { Ok(ty) } else { Err(parser.expected("the end of the type")) }
    }

    fn expected(&self, what: &str) -> String {
        match self.0.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before '{rest}'"),
        }
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn require(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_word_character(c)).unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn keywords(&mut self, phrase: &str) -> bool {
        let mut ahead = Self(self.0);
        let found = phrase.split(' ').all(|keyword| ahead.word().eq_ignore_ascii_case(keyword));
        if found {
            *self = ahead;
        }
        found
    }

    /// The text up to a closing quote, in which a doubled quote stands for itself.
    fn quoted(&mut self, quote: char) -> Parsed<String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.0.split_once(quote).ok_or_else(|| format!("a {quote} is not closed"))?;
            text.push_str(part);
            self.0 = rest.strip_prefix(quote).unwrap_or(rest);
            if self.0.len() == rest.len() {
                return Ok(text);
            }
            text.push(quote);
        }
    }

    fn name(&mut self) -> Parsed<String> {
        if self.eat("`") {
            return self.quoted('`');
        }
        Some(self.word()).filter(|word| !word.is_empty()).map(str::to_owned).ok_or_else(|| self.expected("a name"))
    }

    fn fields(&mut self, depth: usize) -> Parsed<DataType> {
        let mut fields = Vec::new();
        while fields.is_empty() || self.eat(",") {
            let name = self.name()?;
            self.eat(":");
            fields.push(Field::new(name, self.data_type(depth)?, true));
            self.keywords("NOT NULL");
            if self.keywords("COMMENT") {
                self.require("'")?;
                self.quoted('\'')?;
            }
        }
        struct_of(fields)
    }

    fn parameters(&mut self) -> Parsed<Vec<u32>> {
        let mut numbers = Vec::new();
        if self.eat("(") {
            while numbers.is_empty() || self.eat(",") {
                numbers.push(self.word().parse().map_err(|_| self.expected("a number"))?);
            }
            self.require(")")?;
        }
        Ok(numbers)
    }

    fn data_type(&mut self, depth: usize) -> Parsed<DataType> {
        if depth > MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} deep"));
        }
        let name = self.word().to_ascii_uppercase();
        if !matches!(name.as_str(), "ARRAY" | "MAP" | "STRUCT") {
            return self.atomic(&name);
        }
        self.require("<")?;
        let ty = match name.as_str() {
            "ARRAY" => array_of(self.data_type(depth + 1)?),
            "MAP" => {
                let key = self.data_type(depth + 1)?;
                self.require(",")?;
                map_of(key, self.data_type(depth + 1)?)
            }
            _ => self.fields(depth + 1)?,
        };
        self.require(">").map(|()| ty)
    }

    fn atomic(&mut self, name: &str) -> Parsed<DataType> {
        Ok(match (name, self.parameters()?.as_slice()) {
            ("VOID", []) => DataType::Null,
            ("BOOLEAN" | "BOOL", []) => DataType::Boolean,
            ("TINYINT" | "BYTE", []) => DataType::Int8,
            ("SMALLINT" | "SHORT", []) => DataType::Int16,
            ("INT" | "INTEGER", []) => DataType::Int32,
            ("BIGINT" | "LONG", []) => DataType::Int64,
            ("FLOAT" | "REAL", []) => DataType::Float32,
            ("DOUBLE", []) => {
                self.keywords("PRECISION");
                DataType::Float64
            }
            ("DECIMAL" | "DEC" | "NUMERIC", parameters) => match *parameters {
                [] => DataType::Decimal128(10, 0),
                [precision @ 1..=38] => DataType::Decimal128(precision as u8, 0),
                [precision @ 1..=38, scale] if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
                _ => return Err("a DECIMAL has a precision from 1 to 38, and a scale no greater".to_owned()),
            },
            ("STRING" | "TEXT" | "VARCHAR" | "CHAR" | "CHARACTER", [] | [_]) => DataType::Utf8,
            ("BINARY", []) => DataType::Binary,
            ("DATE", []) => DataType::Date32,
            ("TIMESTAMP_NTZ", [] | [0..=6]) => TIMESTAMP_NTZ,
            ("TIMESTAMP", [] | [0..=6]) if self.keywords("WITHOUT TIME ZONE") => TIMESTAMP_NTZ,
            ("TIMESTAMP" | "TIMESTAMP_LTZ", [] | [0..=6]) => {
                let _ = self.keywords("WITH LOCAL TIME ZONE") || self.keywords("WITH TIME ZONE");
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            ("INTERVAL", []) if self.keywords("DAY TO SECOND") => DURATION,
            ("INTERVAL", []) if self.keywords("DAY") => INTERVAL_DAY,
            ("INTERVAL", []) => INTERVAL,
            ("", _) => return Err(self.expected("a type")),
            (_, parameters) => {
                return Err(format!(
                    "{name}{} is not a type. The types are BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, \
                     DECIMAL(p, s), STRING, BINARY, DATE, TIMESTAMP, TIMESTAMP_NTZ, ARRAY<t>, MAP<k, v> and \
                     STRUCT<name: t>",
                    if parameters.is_empty() { "" } else { " with these parameters" }
                ));
            }
        })
    }
}
