//! Scans, and the steps that keep nothing.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, Filter, Projection, TableScan, Union, Unnest};
use rillway_connector::OutputMode;
use rillway_sql::nodes::Watermark;
use rillway_time::format_duration;
use rillway_upgrade::Meaning;

use crate::error::{Result, refuse};
use crate::facts::{Facts, Form, Time};
use crate::plan::{Kind, Node, Step};
use crate::planner::{Input, Planner, Want};
use crate::rank;
use crate::stream::{Flow, Retraction, Stream, positional};

pub(crate) fn scanned_columns(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect())
}

pub(crate) fn has_state(node: &Node) -> bool {
    matches!(&node.kind, Kind::Stateful(stateful) if !stateful.kept.is_empty()) || node.inputs.iter().any(has_state)
}

impl Planner<'_> {
    pub(crate) fn scan(&mut self, scan: &TableScan) -> Result<Stream> {
        let (Input::Stream(name) | Input::Changelog(name)) = (self.request.inputs)(scan) else {
            return refuse(format!("the table `{}` is used where a source is needed", scan.table_name));
        };
        if !scan.filters.is_empty() {
            return refuse(format!("the source `{name}` was given filters, which would hide rows from its watermark"));
        }
        let (source, whole) = (&self.sources[&name], scan.source.schema());
        let fields: Vec<_> = source.columns.iter().map(|&column| whole.field(column)).collect();
        let schema = positional(fields.iter().map(|field| field.data_type().clone()));
        let facts = |column: &str| {
            let meaning = Meaning::of(&name, column.to_lowercase());
            Facts { meaning, varies: source.is_changelog, ..Facts::computed(column.to_lowercase()) }
        };
        let reason = format!("the source `{name}` takes rows back");
        let retraction = Retraction { cause: format!("{reason}. Aggregate it by a window"), deletion: Some(reason) };
        let label =
            format!("read {name} ({})", Vec::from_iter(fields.iter().map(|field| field.name().as_str())).join(", "));
        let stream = Stream {
            node: Node {
                kind: Kind::Scan(name.clone()),
                inputs: Vec::new(),
                schema: schema.clone(),
                label: Some(label),
            },
            names: Arc::new(DFSchema::try_from(schema)?),
            columns: fields.iter().map(|field| facts(field.name())).collect(),
            flow: if source.is_changelog { Flow::Retract(retraction) } else { Flow::Append },
            lag: 0,
            sources: [name.clone()].into(),
            selection: source.is_changelog.then(|| Meaning::of(&name, "changes")),
            row_keys: Vec::new(),
        };
        let picks = scanned_columns(scan).into_iter().filter_map(|column| source.columns.binary_search(&column).ok());
        let picks: Vec<_> = picks.map(|index| stream.column(index)).collect();
        stream.project(&picks)
    }

    pub(crate) fn watermark(&mut self, watermark: &Watermark) -> Result<Stream> {
        let mut stream = self.input(&watermark.input)?;
        let Some(column) = stream.index_of(&watermark.time).filter(|_| !has_state(&stream.node)) else {
            return refuse("a watermark must be on a column of a source, before any aggregate or join of streams");
        };
        let delay = watermark.delay_micros;
        for name in &stream.sources {
            self.sources.entry(name.clone()).and_modify(|source| source.delay = source.delay.max(Some(delay)));
        }
        let facts = &mut stream.columns[column];
        facts.time = Some(Time { delay, untested: stream.sources.iter().cloned().collect(), ..Time::default() });
        let label = format!("watermark {} behind {}", format_duration(delay), facts.origin);
        Ok(stream.then(Step::Watermark(column), Some(label)))
    }

    pub(crate) fn projection(&mut self, projection: &Projection, want: Want) -> Result<Stream> {
        let below =
            |(column, most): (usize, u64)| Some((rank::column_of(&projection.expr[column], &projection.input)?, most));
        let input = self.stream(&projection.input, Want { rank: want.rank.and_then(below), ..want })?;
        self.ready_for(&projection.expr, input, want)?.project(&projection.expr)
    }

    /// A value that differs each time cannot be retracted, but the whole result can be computed anew in every epoch.
    fn ready_for(&self, exprs: &[Expr], input: Stream, want: Want) -> Result<Stream> {
        let is_whole = want.is_top && self.mode() == OutputMode::Complete && input.flow.retraction().is_some();
        if is_whole && exprs.iter().any(Expr::is_volatile) { crate::order::snapshot(input) } else { Ok(input) }
    }

    pub(crate) fn filter(&mut self, filter: &Filter, want: Want) -> Result<Stream> {
        let rank = rank::bounded_by(filter).or(want.rank);
        let stream = self.stream(&filter.input, Want { rank, ..want })?;
        let stream = self.ready_for(std::slice::from_ref(&filter.predicate), stream, want)?;
        let facts = stream.facts(&filter.predicate);
        let step =
            Step::Filter { predicate: stream.compile(&filter.predicate)?, output: (0..stream.columns.len()).collect() };
        let mut stream = stream.then(step, Some(format!("filter {}", facts.origin)));
        stream.select_by(&facts.meaning);
        if facts.varies {
            stream.flow = stream.flow.deleting(&format!("a row may stop satisfying {}", facts.origin));
        }
        Ok(stream)
    }

    pub(crate) fn unnest(&mut self, unnest: &Unnest, want: Want) -> Result<Stream> {
        if unnest.list_type_columns.iter().any(|(_, list)| list.depth != 1) {
            return refuse("arrays of arrays must be exploded one level at a time");
        }
        let input = self.stream(&unnest.input, Want { rank: None, ..want })?;
        let lists: Vec<_> = unnest.list_type_columns.iter().map(|(column, _)| *column).collect();
        let structs = unnest.struct_type_columns.clone();
        let columns = unnest.dependency_indices.iter().enumerate().map(|(place, column)| {
            let facts = &input.columns[*column];
            let part = place - unnest.dependency_indices.iter().position(|other| other == column).unwrap_or(place);
            match facts.form {
                Form::Window(_) if lists.contains(column) => facts.clone(),
                _ if lists.contains(column) || structs.contains(column) => {
                    facts.wrapped(|whole| format!("explode({whole}, {part})"))
                }
                _ => facts.clone(),
            }
        });
        let columns = columns.collect();
        let varies = lists.iter().any(|&list| input.columns[list].varies);
        let label = format!(
            "explode {}",
            input.describe(&Vec::from_iter(lists.iter().chain(&structs).map(|&at| input.column(at))))
        );
        let exploded = Vec::from_iter(lists.iter().map(|&at| input.column(at)));
        let exploded = input.meaning(&format!("explode {:?}", unnest.options.null_handling), &exploded);
        let mut stream = input.then(Step::Unnest { lists, structs, nulls: unnest.options.null_handling }, Some(label));
        stream.select_by(&exploded);
        stream.node.schema = positional(unnest.schema.fields().iter().map(|field| field.data_type().clone()));
        if varies {
            stream.flow = stream.flow.deleting("an exploded array may lose items");
        }
        Ok(Stream { columns, row_keys: Vec::new(), ..stream })
    }

    pub(crate) fn union(&mut self, union: &Union, want: Want) -> Result<Stream> {
        if !union.inputs.iter().all(|input| self.is_stream(input)) {
            return refuse("a UNION cannot mix a source with a static table. Declare the table with CREATE SOURCE");
        }
        let want = Want { is_top: want.is_top && self.mode() != OutputMode::Complete, rank: None };
        let branches = union.inputs.iter().map(|input| {
            let mut branch = self.stream(input, want)?.named(&union.schema);
            for facts in &mut branch.columns {
                facts.meaning = std::mem::take(&mut facts.meaning).within(&branch.sources);
            }
            Ok(branch)
        });
        let mut branches = branches.collect::<Result<Vec<_>>>()?.into_iter();
        let Some(first) = branches.next() else { return refuse("a UNION needs an input") };
        let schema = first.node.schema.clone();
        let node = Node { kind: Kind::Union, inputs: vec![first.node], schema, label: Some("union".to_owned()) };
        let mut all = Stream { node, row_keys: Vec::new(), ..first };
        for branch in branches {
            all.columns.iter_mut().zip(branch.columns).for_each(|(ours, theirs)| unite(ours, theirs));
            (all.flow, all.lag) = (all.flow.merged(&branch.flow), all.lag.max(branch.lag));
            all.sources.extend(branch.sources);
            all.selection = all.selection.take().into_iter().chain(branch.selection).reduce(Meaning::united);
            all.node.inputs.push(branch.node);
        }
        Ok(all)
    }
}

/// Leaves in `ours` what holds of both columns. The origin does not depend on the order of the branches.
fn unite(ours: &mut Facts, theirs: Facts) {
    ours.origin = std::mem::take(&mut ours.origin).min(theirs.origin);
    ours.meaning = std::mem::take(&mut ours.meaning).united(theirs.meaning);
    ours.varies |= theirs.varies;
    ours.form = match (ours.form, theirs.form) {
        (same, other) if same == other => same,
        (Form::Window(_), Form::Window(_)) => Form::Window(None),
        _ => Form::Plain,
    };
    let is_alike = ours.form != Form::Plain || theirs.form == Form::Plain;
    ours.time = ours.time.take().zip(theirs.time).filter(|_| is_alike).map(|(a, b)| Time {
        slack: a.slack.max(b.slack),
        delay: a.delay.max(b.delay),
        untested: [a.untested, b.untested].concat(),
        windows: a.windows.filter(|_| a.windows == b.windows),
    });
}
