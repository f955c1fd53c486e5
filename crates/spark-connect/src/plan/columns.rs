//! Relations that choose, compute and name columns.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::SelectItem;
use rillway_sql::Catalog;
use rillway_sql::frame::{Frame, same_name};

use super::expression::kind_of;
use super::sets::by_name;
use super::step::Step;
use super::syntax::{aliased, cast, identifier, path};
use super::{Error, Result, required, types};
use crate::proto::expression::ExprType;
use crate::proto::{Drop, Project, ToSchema, WithColumns, WithColumnsRenamed};

/// The place of the one column of `frame` that `name` stands for.
pub(super) fn position(catalog: &Catalog, frame: &Frame, name: &str) -> Result<usize> {
    let chosen = frame.select(catalog, &[SelectItem::UnnamedExpr(identifier(&path(name)?))])?.columns()?;
    let place = frame.columns()?.iter().position(|column| chosen.iter().any(|chosen| chosen.id == column.id));
    place.ok_or_else(|| Error::unsupported(format!("`{name}` is not a whole column, and here a part of one")))
}

impl Step<'_> {
    pub(super) fn project(&mut self, project: &Project) -> Result<Frame> {
        let items = self.items(&project.expressions)?;
        Ok(self.input(0)?.select(self.catalog, &items)?)
    }

    pub(super) fn with_columns(&mut self, with: &WithColumns) -> Result<Frame> {
        let items = with.aliases.iter().map(|alias| self.named_item(alias)).collect::<Result<Vec<_>>>()?;
        Ok(self.input(0)?.with_columns(self.catalog, &items)?)
    }

    /// Each renaming applies to the result of those before it, and passes over a name that is not there.
    pub(super) fn rename(&self, with: &WithColumnsRenamed) -> Result<Frame> {
        let mut names: Vec<_> = self.input(0)?.columns()?.into_iter().map(|column| column.name).collect();
        let listed = with.renames.iter().map(|rename| (&rename.col_name, &rename.new_col_name));
        for (old, new) in listed.chain(with.rename_columns_map.iter().filter(|_| with.renames.is_empty())) {
            names.iter_mut().filter(|name| same_name(name, old)).for_each(|name| name.clone_from(new));
        }
        Ok(self.input(0)?.renamed(&names)?)
    }

    /// What is not a column is passed over.
    pub(super) fn drop_columns(&self, drop: &Drop) -> Result<Frame> {
        let input = self.input(0)?;
        let named =
            input.columns()?.into_iter().filter(|it| drop.column_names.iter().any(|name| same_name(name, &it.name)));
        let mut ids: Vec<_> = named.map(|column| column.id).collect();
        for column in &drop.columns {
            let ExprType::UnresolvedAttribute(column) = kind_of(Some(column))? else { continue };
            let path = path(&column.unparsed_identifier)?;
            let found = match column.plan_id {
                Some(plan_id) => self.reach.column(plan_id, &path)?,
                None => input.find(&path)?,
            };
            ids.extend(found.filter(|(_, path)| path.len() == 1).map(|(id, _)| id));
        }
        Ok(input.without(&ids))
    }

    pub(super) fn conform(&self, to: &ToSchema) -> Result<Frame> {
        let DataType::Struct(fields) =
            types::to_arrow(required(to.schema.as_ref(), "a schema")?, self.catalog.time_zone())?
        else {
            return Err(Error::invalid("to() takes a StructType"));
        };
        let values = by_name(&self.input(0)?.columns()?, &fields)?.into_iter().zip(&fields);
        let items: Vec<_> =
            values.map(|(value, field)| aliased(cast(value, field.data_type()), field.name())).collect();
        Ok(self.input(0)?.select(self.catalog, &items)?)
    }
}
