use std::time::Duration;

use rillway_connector::Options;

fn one(value: &str) -> Options {
    Options::new([("Key", value)]).unwrap()
}

#[test]
fn a_key_given_twice_in_any_case_is_refused() {
    assert!(Options::new([("path", "a"), ("PATH", "b")]).unwrap_err().to_string().contains("`path` is given twice"));
}

#[test]
fn values_are_read_as_their_kind() {
    assert_eq!(one(" TRUE ").flag("key").unwrap(), Some(true));
    assert_eq!(one("12").positive("key").unwrap(), Some(12));
    assert_eq!(one("2 seconds").duration("key").unwrap(), Some(Duration::from_secs(2)));
    assert_eq!(one("64 MB").bytes("key").unwrap(), Some(64 << 20));
    assert_eq!(one("1").positive("other").unwrap(), None);
}

#[test]
fn a_wrong_value_is_refused_with_what_is_expected() {
    assert_eq!(
        one("yes").flag("key").unwrap_err().to_string(),
        "the option `key` is 'yes'. It must be one of 'true', 'false'"
    );
    assert!(one("0").positive("key").is_err());
    assert!(one("-1 second").duration("key").is_err());
    for size in ["", "0", "1.5 GB", "3 parsecs", "99999999999999 GB"] {
        assert!(one(size).bytes("key").is_err(), "{size}");
    }
}

#[test]
fn a_misspelt_key_gets_a_suggestion() {
    let mut options = Options::new([("paht", "in")]).unwrap();
    assert!(options.required("path").unwrap_err().to_string().contains("`paht`"));
    assert_eq!(options.finish().unwrap_err().to_string(), "unknown option `paht`. Did you mean `path`?");
}

#[test]
fn prefixed_keys_count_as_known() {
    let mut options = Options::new([("kafka.acks", "all")]).unwrap();
    assert_eq!(options.prefixed("kafka."), [("acks".into(), "all".into())]);
    options.finish().unwrap();
}

#[test]
fn a_variable_is_filled_in_once_and_never_shown() {
    let mut options = one("${A}/$${B}").expand(|_| Some("hush${C}".into())).unwrap();
    assert_eq!(options.text("key").unwrap(), "hush${C}/${B}");
    assert!(!format!("{} {options:?}", options.clone().positive("key").unwrap_err()).contains("hush"));
}

#[test]
fn an_unset_or_unclosed_variable_is_refused() {
    assert!(one("${A}").expand(|_| None).unwrap_err().to_string().contains("A, which is not set"));
    assert!(one("${A").expand(|_| None).unwrap_err().to_string().contains("no `}`"));
}
