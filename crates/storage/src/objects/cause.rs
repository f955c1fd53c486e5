//! What an object store said, without secrets.

/// The text of `error` down to its first cause, less all that may hold a credential.
///
/// A refusal's body can repeat the signed request, token included, so only its code and message are kept. A URL loses
/// its user and its query.
pub(crate) fn plain(error: &object_store::Error) -> String {
    let mut text = error.to_string();
    let causes = std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&cause| cause.source());
    if let Some(first) = causes.last().map(ToString::to_string).filter(|first| !text.contains(first)) {
        text = format!("{text}: {first}");
    }
    if let Some(body) = ["<?xml", "<Error"].iter().filter_map(|opening| text.find(opening)).min() {
        let element = |name: &str| text[body..].split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
        let said = Vec::from_iter(["Code", "Message"].into_iter().filter_map(element)).join(": ");
        text = format!("{}{said}", &text[..body]);
    }
    Vec::from_iter(text.split_whitespace().map(bare_url)).join(" ").trim_end_matches([':', '.']).to_owned()
}

fn bare_url(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    // A password may hold a `?`, and a query an `@`. Only what is outside both is shown.
    let (start, end) = (rest.rfind('@').map_or(0, |at| at + 1), rest.find('?').unwrap_or(rest.len()));
    format!("{scheme}://{}", rest.get(start..end).unwrap_or("…"))
}

#[cfg(test)]
mod tests {
    use super::bare_url;

    #[test]
    fn a_url_loses_its_user_and_its_query_whatever_they_hold() {
        assert_eq!(bare_url("http://me:hush@host/key?sig=hush"), "http://host/key");
        assert_eq!(bare_url("http://host/key?user=me@hush"), "http://…");
        assert_eq!(bare_url("http://me:hush?@host/key"), "http://…");
    }
}
