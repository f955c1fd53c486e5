//! Plans `GROUP BY session_window(…)`.

use datafusion::logical_expr::{Expr, lit};
use rillway_connector::OutputMode;
use rillway_sql::nodes::SessionAggregate;
use rillway_upgrade::Start;

use crate::aggregate::{calls_of, closed_key};
use crate::error::{Result, refuse};
use crate::facts::{Facts, Form};
use crate::operation::{Emit, Operation, Session};
use crate::planner::{Draft, Planner, Want, kept};
use crate::stream::{Flow, Retraction, Stream};
use crate::window_parts::{between, end_of, start_of};

impl Planner<'_> {
    pub(crate) fn session(&mut self, node: &SessionAggregate, want: Want) -> Result<Stream> {
        let input = self.final_input(&node.input)?;
        if input.flow.retraction().is_some() {
            return refuse(
                "a session window needs rows that are final, and its input takes rows back. Let a watermark close them first",
            );
        }
        let mut facts: Vec<_> = node.group_expr.iter().map(|key| Facts { time: None, ..input.facts(key) }).collect();
        let mut others = node.group_expr.clone();
        let window = others.remove(node.window_index);
        let time = input.facts(&window).time.filter(|_| self.mode() != OutputMode::Complete);
        let release = self.release(time.as_ref(), &input);
        let (emit, flow) = match self.mode() {
            OutputMode::Append if time.is_some() => (Emit::Final, Flow::Append),
            OutputMode::Complete if want.is_top => (Emit::Snapshot, Flow::Snapshot),
            _ => {
                let cause =
                    "no watermark ever closes a session. Declare a watermark on the session's time column".to_owned();
                let deletion = Some("a session window is replaced when it grows or merges with another".to_owned());
                (Emit::Retract, Flow::Retract(Retraction { cause, deletion }))
            }
        };
        (facts[node.window_index].time, facts[node.window_index].form) = (time, Form::Window(None));
        let by = input.describe(&node.group_expr);
        let calls = calls_of(&node.aggr_expr)?;
        let value_facts: Vec<_> =
            calls.iter().map(|call| Facts { varies: emit != Emit::Final, ..input.value_of(call) }).collect();
        let values: Vec<_> = calls.into_iter().map(Expr::AggregateFunction).collect();
        let layout = input.describe(&values);

        let routing = others.len();
        others.extend(others.is_empty().then(|| lit(true)));
        let keys = others.len();
        let input = input.prefix([others, vec![start_of(window.clone()), end_of(window)]].concat())?;
        let calls = values.iter().map(|value| input.compile_call(value)).collect::<Result<Vec<_>>>()?;
        let types =
            input.types().take(keys + 2).chain(calls.iter().map(|call| call.function.field().data_type().clone()));
        let columns = types.map(|kind| (kind, Facts::default())).collect();
        let operation = Operation::Session(Session { calls, emit, release });
        let kept = vec![kept("one row for each session", release, "reaches the session's end")];
        let mut output =
            Draft { kind: "sessions", by, layout, keys, routing, operation, kept, columns, flow }.build(vec![input])?;
        output.shape_mut().note_calls(&value_facts, &Start::Null);

        let all = output.all_columns();
        let mut exprs = [&all[..routing], &all[keys + 2..]].concat();
        let kind = node.schema.field(node.window_index).data_type().clone();
        exprs.insert(node.window_index, between(kind, all[keys].clone(), all[keys + 1].clone()));
        let columns = facts.into_iter().map(closed_key).chain(value_facts).collect();
        Ok(Stream { columns, row_keys: vec![(0..node.group_expr.len()).collect()], ..output.project(&exprs)? })
    }
}
