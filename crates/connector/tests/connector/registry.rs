use std::sync::Arc;

use arrow::datatypes::Schema;
use rillway_connector::{Connector, Options, OutputMode, Registry, Result, SinkDefinition};

struct Named(&'static str);

impl Connector for Named {
    fn name(&self) -> &str {
        self.0
    }
}

fn select(name: &str) -> Result<Arc<dyn Connector>> {
    let registry = Registry::default().with(Named("file")).with(Named("rate")).with(Named("Rate"));
    registry.select(&mut Options::new([("connector", name)])?)
}

#[test]
fn the_last_connector_of_a_name_is_found_in_any_case() {
    assert_eq!(select("RATE").unwrap().name(), "Rate");
}

#[test]
fn an_unknown_connector_gets_a_suggestion_and_the_list() {
    let message = select("files").err().unwrap().to_string();
    assert_eq!(message, "unknown connector 'files'. Did you mean 'file'? The connectors are file, rate");
}

#[tokio::test]
async fn a_connector_refuses_a_role_that_it_lacks() {
    let schema = Arc::new(Schema::empty());
    let definition =
        SinkDefinition { name: "out".into(), schema, mode: OutputMode::Append, key: None, time_zone: "UTC".into() };
    let error = Named("rate").sink(&definition, &mut Options::default()).await.err().unwrap();
    assert!(error.to_string().contains("'rate' cannot be written"));
}

#[test]
fn an_unknown_connector_is_named_as_it_was_written() {
    let options = Options::new([("connector", "${KIND}")]).unwrap();
    let selected = Registry::default().select(&mut options.expand(|_| Some("hush".to_owned())).unwrap());
    let message = selected.err().unwrap().to_string();
    assert!(message.contains("'${KIND}'") && !message.contains("hush"), "{message}");
}
