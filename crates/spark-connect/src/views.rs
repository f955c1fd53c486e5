//! Temporary views, and the names by which they and tables are asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;

use crate::limits::NESTED_VIEWS;
use crate::plan::{Error, Result};
use crate::proto::Relation;
use crate::resolver::Request;
use crate::session::Session;

/// What the names of views that all sessions share start with.
pub(crate) const GLOBAL: &str = "global_temp.";

/// Views by [`key`].
pub(crate) type Views = BTreeMap<String, Arc<View>>;

pub(crate) enum View {
    /// A plan, with the views that it named when it was made, so that it may take the name of one of them. Each query
    /// translates it anew, and so gets sources of its own.
    Plan { relation: Box<Relation>, uses: Views, depth: usize },
    /// What a memory sink holds.
    Table(Arc<dyn TableProvider>),
}

/// A name as it is kept: in lower case, without quotes, and without the one catalog and database.
pub(crate) fn key(name: &str) -> String {
    let name = name.trim().replace('`', "").to_lowercase();
    let name = name.strip_prefix("spark_catalog.").unwrap_or(&name);
    name.strip_prefix("default.").unwrap_or(name).to_owned()
}

pub(crate) fn not_found(name: &str) -> Error {
    Error::analysis("TABLE_OR_VIEW_NOT_FOUND", format!("there is no table or view `{name}`"))
}

impl Session {
    /// Where the view `key` is kept.
    pub(crate) fn views_for(&self, key: &str) -> &parking_lot::Mutex<Views> {
        if key.starts_with(GLOBAL) { &self.host.global_views } else { &self.views }
    }

    /// Whether there was such a view.
    pub(crate) fn drop_view(&self, name: &str) -> bool {
        let key = key(name);
        self.views_for(&key).lock().remove(&key).is_some()
    }

    pub(crate) async fn create_view(
        self: &Arc<Self>,
        name: &str,
        relation: Relation,
        is_global: bool,
        replaces: bool,
    ) -> Result<()> {
        let request = Request::new(self)?;
        request.translate(&relation).await?;
        let uses = request.used_views();
        let below = uses.values().map(|view| if let View::Plan { depth, .. } = **view { depth } else { 0 }).max();
        let depth = below.unwrap_or(0) + 1;
        if depth > NESTED_VIEWS {
            let message = format!("`{name}` would stand on more than {NESTED_VIEWS} views. Merge some");
            return Err(Error::analysis("VIEW_EXCEED_MAX_NESTED_DEPTH", message));
        }
        let key = [if is_global { GLOBAL } else { "" }, &key(name)].concat();
        let mut views = self.views_for(&key).lock();
        if !replaces && views.contains_key(&key) {
            let message = format!("the view `{name}` exists. Replace it, or drop it first");
            return Err(Error::analysis("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", message));
        }
        views.insert(key, Arc::new(View::Plan { relation: Box::new(relation), uses, depth }));
        Ok(())
    }
}
