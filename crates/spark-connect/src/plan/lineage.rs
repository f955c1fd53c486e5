//! Finds the column that `df["name"]` stands for, some steps after `df`.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use rillway_sql::frame::{ColumnId, Frame};

use super::{Error, Result};

/// A planned relation, and all that it was made of.
pub(super) struct Node {
    pub(super) frame: Arc<Frame>,
    origins: Vec<Origin>,
}

struct Origin {
    plan_id: i64,
    /// How many steps ago it was.
    depth: usize,
    frame: Arc<Frame>,
}

impl Node {
    pub(super) fn new(frame: Frame, plan_id: Option<i64>, inputs: Vec<Self>) -> Self {
        let earlier = inputs.into_iter().flat_map(|input| input.origins);
        let (frame, earlier) = (Arc::new(frame), earlier.map(|origin| Origin { depth: origin.depth + 1, ..origin }));
        let own = plan_id.map(|plan_id| Origin { plan_id, depth: 0, frame: Arc::clone(&frame) });
        Self { origins: earlier.chain(own).collect(), frame }
    }
}

/// The columns that a step's expressions can use.
#[derive(Clone, Copy)]
pub(super) struct Reach<'a> {
    pub(super) inputs: &'a [Node],
    /// Whether those that were left out count too.
    pub(super) has_dropped: bool,
}

impl Reach<'_> {
    /// What `path` is in the relation `plan_id`. `None` if that is among the inputs, but the column no longer is.
    pub(super) fn column(self, plan_id: i64, path: &[String]) -> Result<Option<(ColumnId, &[String])>> {
        self.nearest(plan_id, &path.join("."), |frame| Ok(frame.find(path)?.filter(|(id, _)| self.has(*id))))
    }

    /// Every column of the relation `plan_id`.
    pub(super) fn star(self, plan_id: i64) -> Result<Vec<Expr>> {
        let found = self.nearest(plan_id, "*", |frame| {
            let columns = frame.columns()?;
            Ok(columns.iter().all(|it| self.has(it.id)).then(|| columns.iter().map(|it| it.reference()).collect()))
        });
        found?.ok_or_else(|| out_of_reach("*"))
    }

    fn has(self, id: ColumnId) -> bool {
        self.inputs.iter().any(|input| input.frame.has(id) || (self.has_dropped && input.frame.has_dropped(id)))
    }

    /// A relation that is used twice, as in a join with a filter of itself, means the use that is the fewest steps away.
    fn nearest<T>(self, plan_id: i64, name: &str, find: impl Fn(&Frame) -> Result<Option<T>>) -> Result<Option<T>> {
        let origins = self.inputs.iter().flat_map(|input| &input.origins);
        let mut uses: Vec<_> = origins.filter(|origin| origin.plan_id == plan_id).collect();
        if uses.is_empty() {
            return Err(out_of_reach(name));
        }
        uses.sort_by_key(|origin| origin.depth);
        for equally_near in uses.chunk_by(|a, b| a.depth == b.depth) {
            let found = equally_near.iter().filter_map(|origin| find(&origin.frame).transpose());
            let mut found = found.collect::<Result<Vec<_>>>()?;
            if found.len() > 1 {
                let message = format!(
                    "`{name}` is a column of a DataFrame that is joined with itself. Give each side an alias(), and \
                     write col(\"side.{name}\")"
                );
                return Err(Error::analysis("AMBIGUOUS_COLUMN_REFERENCE", message));
            } else if !found.is_empty() {
                return Ok(found.pop());
            }
        }
        Ok(None)
    }
}

pub(super) fn out_of_reach(name: &str) -> Error {
    let message = format!(
        "`{name}` is taken from a DataFrame that lacks it, that this one is not made of, or since which it was \
         dropped or replaced. Check its spelling, or write col(\"{name}\")"
    );
    Error::analysis("CANNOT_RESOLVE_DATAFRAME_COLUMN", message)
}
