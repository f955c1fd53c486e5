//! Keeps secrets out of a job's text, which a server stores and shows.

use rillway::{Error, Result};
use rillway_sql::Statement;

/// How the names of secret options end, once their punctuation is `_`. Those of librdkafka, libpq and the object stores
/// are among them.
const SECRET_ENDINGS: [&str; 17] = [
    "password",
    "passphrase",
    "secret",
    "token",
    "credentials",
    "access_key",
    "account_key",
    "api_key",
    "master_key",
    "private_key",
    "sas_key",
    "secret_key",
    "key_pem",
    "key_base64",
    "jaas_config",
    "oauthbearer_config",
    "connection_string",
];

/// Refuses an option that spells out a secret.
pub(crate) fn check(statements: &[Statement]) -> Result<()> {
    for statement in statements {
        let (place, options) = match statement {
            Statement::Source(relation) | Statement::Table(relation) => (&relation.place, &relation.options),
            Statement::Sink(sink) => (&sink.place, &sink.options),
            _ => continue,
        };
        if let Some((key, _)) = options.iter().find(|(key, value)| spells_secret(key, value)) {
            return Err(Error::Refused(format!(
                "{place}: the option `{key}` spells out a secret, and the server stores and shows a job's text. Put \
                 the secret in the server's environment, and write ${{NAME}} in its place"
            )));
        }
    }
    Ok(())
}

/// Whether any text, even one that does not parse, gives a secret's name a value or has a URL with a password.
pub fn may_spell_secret(text: &str) -> bool {
    const QUOTES: [char; 3] = ['\'', '"', '`'];
    let is_break = |c: char| !c.is_alphanumeric() && !matches!(c, '_' | '.' | '-');
    let is_given = |part: &str, after: &str| {
        let (name, rest) = (part.trim_end_matches(is_break), after.trim_start());
        let rest = rest.strip_prefix(QUOTES).filter(|_| rest.len() == after.len()).unwrap_or(rest).trim_start();
        let value = rest.strip_prefix('=').map(str::trim_start).or(rest.starts_with(QUOTES).then_some(rest));
        let value = value.map(|value| match value.strip_prefix(QUOTES) {
            Some(quoted) => quoted.split(&value[..1]).next(),
            None => value.split(['&', ';', ' ', '\'', '"']).next(),
        });
        value.flatten().is_some_and(|value| is_secret_setting(name, value))
    };
    let mut start = 0;
    let has_setting = text.split_inclusive(is_break).any(|part| {
        let end = start + part.trim_end_matches(is_break).len();
        start += part.len();
        is_given(part, &text[end..])
    });
    has_setting || text.split(QUOTES).any(|part| url_password(part).is_some_and(is_literal))
}

fn spells_secret(key: &str, value: &str) -> bool {
    if is_secret_name(key) {
        return is_literal(value);
    }
    url_password(value).is_some_and(is_literal) || settings_in(value).any(|(key, value)| is_secret_setting(key, value))
}

fn is_secret_name(key: &str) -> bool {
    let key = key.to_lowercase().replace(['.', '-'], "_");
    SECRET_ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// `sig` signs an Azure URL, and `X-Amz-Signature` one of S3.
fn is_secret_setting(key: &str, value: &str) -> bool {
    let is_signature = key.eq_ignore_ascii_case("sig") || key.to_lowercase().ends_with("signature");
    (is_secret_name(key) || is_signature) && is_literal(value.trim_matches(['\'', '"']))
}

/// Whether any of `value` is outside a `${NAME}`.
fn is_literal(mut value: &str) -> bool {
    while let Some((_, rest)) = value.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
        value = rest;
    }
    !value.is_empty()
}

/// The password of `scheme://user:password@host`.
fn url_password(value: &str) -> Option<&str> {
    let (_, rest) = value.split_once("://")?;
    let (user, password) = rest.split_once('@')?.0.split_once(':')?;
    // In `host:9000/a@b` the colon comes before a port.
    let is_port = password.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    (!user.contains('/') && !is_port).then_some(password)
}

/// The `key=value` parts of a URL's query or of a connection string. A path's `key=value` folders are not among them.
fn settings_in(value: &str) -> impl Iterator<Item = (&str, &str)> {
    const BREAKS: [char; 6] = ['?', '&', ';', ' ', '\t', '\n'];
    let settings = value.match_indices('=').filter_map(move |(at, _)| {
        let key = value[..at].trim_end().rsplit(BREAKS).next()?;
        Some((key, value[at + 1..].trim_start().split(BREAKS).next()?))
    });
    settings.filter(|(key, _)| !key.contains('/'))
}
