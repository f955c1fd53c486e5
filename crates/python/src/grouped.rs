//! Python functions that take groups, with or without state. A round of groups is one call, and each variable that it
//! reads costs one more exchange.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::datatypes::Fields;
use rillway::processor::UserResult;
use rillway::processor::bulk::{Action, Answer, BulkFunction, Round, TimerClock, Variable, Write};
use rillway_functions::parse_ddl_type;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::columns::{decode, decode_as, encode_batch, encode_unnamed, plain_fields};
use crate::function::Function;
use crate::worker::Message;
use crate::{Error, Result, Scope};

#[derive(Clone)]
pub(crate) struct Grouped {
    pub(crate) function: Function,
    /// A processor's are learnt from its `init`, when they are first needed.
    pub(crate) variables: OnceLock<Vec<Variable>>,
    pub(crate) clock: Option<TimerClock>,
    pub(crate) output: Fields,
    pub(crate) output_time: Option<usize>,
}

#[derive(Deserialize)]
#[serde(tag = "ask", rename_all = "lowercase")]
enum Question {
    /// The type that this text names.
    Type { text: String },
    /// The rows of these keys. A part has their ids, or no columns.
    Rows { table: usize, keys: Vec<u32> },
}

impl Grouped {
    pub(crate) fn moved_to(&self, scope: &Scope) -> Self {
        Self { function: self.function.moved_to(scope), ..self.clone() }
    }

    fn zone(&self) -> &str {
        &self.function.scope.time_zone
    }

    fn answer(&self, question: Message, round: Option<&Round<'_>>) -> Result<Message> {
        let (header, part) = match (serde_json::from_value(question.header)?, round) {
            (Question::Type { text }, _) => {
                (json!({}), encode_unnamed(&[new_empty_array(&parse_ddl_type(&text)?)], 0, self.zone())?)
            }
            (Question::Rows { table, keys }, Some(round)) => {
                let found = round.read(table, &keys, decode(question.parts.first())?.columns());
                let (keys, rows) = found.map_err(|error| Error::Failed(error.to_string()))?;
                (json!({ "keys": keys }), encode_batch(&rows, self.zone())?)
            }
            (Question::Rows { .. }, None) => {
                return Err(Error::Failed("there is no key whose state to read".to_owned()));
            }
        };
        Ok(Message { header, parts: vec![part] })
    }
}

impl BulkFunction for Grouped {
    fn variables(&self) -> UserResult<Vec<Variable>> {
        if let Some(known) = self.variables.get() {
            return Ok(known.clone());
        }
        let answer = self.function.call(&Value::Null, &[], &|question| self.answer(question, None))?;
        // A stored instant keeps one zone, so that the session's may change between runs.
        let fields = |part| Ok::<_, Error>(plain_fields(decode(answer.parts.get(part))?.schema().fields(), "UTC"));
        let names = Vec::<String>::deserialize(&answer.header["variables"])?.into_iter().enumerate();
        let variable = |(place, name)| Ok(Variable { name, ids: fields(2 * place)?, values: fields(2 * place + 1)? });
        let variables = names.map(variable).collect::<Result<_>>()?;
        Ok(self.variables.get_or_init(|| variables).clone())
    }

    fn clock(&self) -> Option<TimerClock> {
        self.clock
    }

    fn output_time(&self) -> Option<usize> {
        self.output_time
    }

    fn call(&self, round: &Round<'_>) -> UserResult<Answer> {
        let request = json!({
            "variables": Vec::from_iter(self.variables.get().into_iter().flatten().map(|variable| &variable.name)),
            "phase": round.phase,
            "now": round.processing_time(),
            "watermark": round.watermark,
            "arrival": round.first_arrival(),
        });
        let ends: ArrayRef = Arc::new(UInt32Array::from(round.ends.clone()));
        let keys = encode_unnamed(&[&round.keys[..], &[ends]].concat(), round.ends.len(), self.zone())?;
        let rows = encode_batch(&round.rows, self.zone())?;
        let answer = self.function.call(&request, &[&keys, &rows], &|question| self.answer(question, Some(round)))?;

        let write = |(place, (table, action, keys)): (usize, (usize, Action, Vec<u32>))| {
            Ok(Write { table, action, keys, columns: decode(answer.parts.get(place + 1))?.columns().to_vec() })
        };
        let writes = Vec::deserialize(&answer.header["writes"])?.into_iter().enumerate().map(write);
        Ok(Answer {
            output: vec![decode_as(answer.parts.first(), &self.output)?],
            writes: writes.collect::<Result<_>>()?,
        })
    }
}
