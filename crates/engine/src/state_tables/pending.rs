use rillway_driver::StateTable;

pub(super) trait Pending {
    fn kind(&self) -> &str;
    fn part(&self) -> &str;
    fn from_record(name: &str, recorded: &serde_json::Value) -> rillway_driver::Result<StateTable>;
}

impl Pending for StateTable {
    fn kind(&self) -> &str {
        self.spec.name.split('-').next().unwrap_or_default()
    }

    fn part(&self) -> &str {
        self.spec
            .name
            .rsplit('-')
            .next()
            .filter(|part| !part.chars().all(|c| c.is_ascii_hexdigit()))
            .unwrap_or_default()
    }

    fn from_record(name: &str, _: &serde_json::Value) -> rillway_driver::Result<StateTable> {
        Err(rillway_driver::Error::Refused(format!("the checkpoint does not record the columns of `{name}`")))
    }
}
