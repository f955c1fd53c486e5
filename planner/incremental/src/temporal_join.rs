//! Plans `JOIN … FOR SYSTEM_TIME AS OF`.

use rillway_sql::nodes;

use crate::error::{Result, refuse};
use crate::facts::Form;
use crate::join::{SIDES, describe_rows, with_key_and_time};
use crate::operation::{Kept, Operation, Release, TemporalJoin};
use crate::plan::{JoinKind, Pairing};
use crate::planner::{Draft, Planner, kept};
use crate::shape::told_apart;
use crate::stream::{Flow, Stream};
use crate::table_join::condition;

impl Planner<'_> {
    pub(crate) fn temporal_join(&mut self, join: &nodes::TemporalJoin) -> Result<Stream> {
        if !self.is_stream(&join.left) || !self.is_stream(&join.right) {
            return refuse(
                "FOR SYSTEM_TIME AS OF joins a source with a source. A static table has only one version: leave it out",
            );
        }
        let inputs = [self.final_input(&join.left)?, self.input(&join.right)?];
        let (Some(time), Flow::Append) = (inputs[0].facts(&join.time).time, &inputs[0].flow) else {
            return refuse("FOR SYSTEM_TIME AS OF needs rows that are final, and their column that has the watermark");
        };
        let Some(version) =
            inputs[1].columns.iter().position(|facts| facts.time.is_some() && facts.form == Form::Plain)
        else {
            return refuse(
                "the source after FOR SYSTEM_TIME AS OF needs a watermark on the time from which each row holds",
            );
        };
        if join.on.is_empty() {
            return refuse("FOR SYSTEM_TIME AS OF needs an equality on the changing table's key");
        }
        for name in &inputs[1].sources {
            self.sources.entry(name.clone()).and_modify(|source| source.is_ordered = true);
        }
        let slack = inputs[1].columns[version].time.as_ref().map_or(0, |time| time.slack);
        let lag = self.heed(&time, inputs[0].lag.max(inputs[1].lag.saturating_add(slack)));
        let (ours, theirs): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
        let places = |side: usize| (0..inputs[side].columns.len()).map(move |at| (SIDES[side], join.on.len() + 1 + at));
        let output = places(0).chain(places(1)).collect();
        let mut columns: Vec<_> =
            inputs.iter().zip(told_apart(&inputs)).flat_map(|(input, facts)| input.types().zip(facts)).collect();
        let timed = inputs[0].index_of(&join.time);
        for (index, (_, facts)) in columns.iter_mut().enumerate() {
            (facts.time, facts.varies) = (facts.time.take().filter(|_| Some(index) == timed), false);
        }
        let (by, layout, version) = (inputs[1].describe(&theirs), describe_rows(&inputs), inputs[1].column(version));
        let [left, right] = inputs;
        let inputs =
            vec![with_key_and_time(left, &ours, join.time.clone())?, with_key_and_time(right, &theirs, version)?];
        let condition =
            join.filter.as_ref().map(|test| condition(test, &inputs[0].names, &inputs[1].names)).transpose()?;
        let kind = if join.keep_unmatched { JoinKind::Left } else { JoinKind::Inner };
        let kept = vec![
            kept("each left row", Release::Watermark { lag }, "reaches its time"),
            kept("each earlier version of a right row", Release::Watermark { lag }, "reaches the next version"),
            Kept {
                what: "the latest version of each right row".to_owned(),
                freed: Some("when it is deleted".to_owned()),
            },
        ];
        let operation = Operation::TemporalJoin(TemporalJoin {
            lag,
            pairing: Pairing { kind, nulls_match: false, condition, output },
        });
        let (keys, flow) = (ours.len(), Flow::Append);
        let draft = Draft { kind: "temporal join", by, layout, keys, routing: keys, operation, kept, columns, flow };
        Ok(Stream { lag: lag - time.slack, ..draft.build(inputs)? })
    }
}
