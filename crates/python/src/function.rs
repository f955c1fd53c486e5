//! A user's function, and calls of it.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::scope::Lease;
use crate::worker::{Message, Worker};
use crate::{EXCEPTION, Error, Result, Scope};

/// In how many workers a call is tried, if they die.
const ATTEMPTS: usize = 3;
/// How many functions a worker holds.
const HELD_FUNCTIONS: usize = 32;

/// A function as a PySpark client sends it.
#[derive(Clone, Hash)]
pub struct Code {
    /// What messages and plans call it.
    pub name: String,
    /// How it is called: a number of PySpark's `PythonEvalType`, or 0 for a sink.
    pub eval_type: i32,
    /// The pickle.
    pub command: Vec<u8>,
    /// The client's Python, such as `3.12`. A pickle of code runs on no other.
    pub python_version: String,
    /// Whether it has one answer for each input.
    pub is_deterministic: bool,
}

impl Code {
    /// Refuses it unless it is of one of the `eval_types` that `usage` takes.
    pub(crate) fn expect(&self, eval_types: &[i32], usage: &str) -> Result<()> {
        if eval_types.contains(&self.eval_type) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the Python function `{}` has the evaluation type {}, which is not supported in {usage}",
            self.name, self.eval_type
        )))
    }
}

/// The names of a function in an expression.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Names {
    /// In plans. Rules know built-in functions by name, and must not take a user's `mean` for one.
    pub(crate) own: String,
    /// In SQL, once it is registered.
    pub(crate) aliases: [String; 1],
}

impl Names {
    pub(crate) fn of(function: &Function) -> Self {
        let name = function.code.name.to_lowercase();
        Self { own: format!("python:{name}"), aliases: [name] }
    }
}

/// Code in a scope. Two are equal if they are the same code, used in the same way in the same scope.
#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) scope: Scope,
    pub(crate) code: Arc<Code>,
    /// What the worker needs to know besides the code.
    options: Arc<Value>,
    /// A digest of the code and the options.
    pub(crate) fingerprint: u64,
}

/// Answers what a worker asks during a call.
pub(crate) type Oracle<'a> = &'a dyn Fn(Message) -> Result<Message>;

pub(crate) fn no_questions(question: Message) -> Result<Message> {
    Err(Error::Failed(format!("the Python worker asked {}, which has no answer here", question.header)))
}

pub(crate) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Function {
    pub(crate) fn new(scope: &Scope, code: Code, options: Value) -> Result<Self> {
        let is_number = |part: &str| part.parse::<u8>().is_ok();
        if !code.python_version.split_once('.').is_some_and(|(major, minor)| is_number(major) && is_number(minor)) {
            return Err(Error::Refused(format!("'{}' is not a version of Python, such as 3.12", code.python_version)));
        }
        let fingerprint = digest((&code, options.to_string()));
        Ok(Self { scope: scope.clone(), code: Arc::new(code), options: Arc::new(options), fingerprint })
    }

    pub(crate) fn moved_to(&self, scope: &Scope) -> Self {
        Self { scope: scope.clone(), ..self.clone() }
    }

    fn id(&self) -> u64 {
        digest((self.scope.id, self.fingerprint))
    }

    /// Calls it in a worker of the pool. If that dies, the call starts over in another: the caller has used nothing of
    /// it by then.
    pub(crate) fn call(&self, request: &Value, parts: &[&[u8]], oracle: Oracle<'_>) -> Result<Message> {
        blocking(|| {
            let mut attempt = 1;
            loop {
                let death = match self.lease()? {
                    Err(death) => death,
                    Ok(mut lease) => match self.converse(&mut lease.worker, request, parts, oracle) {
                        Ok(answer) => {
                            self.scope.release(lease);
                            return answer;
                        }
                        Err(_) => lease.end(),
                    },
                };
                if attempt == ATTEMPTS || self.scope.is_interrupted() {
                    return Err(self.died(&format!("{death}, as did the {} before it", attempt - 1)));
                }
                tracing::warn!("{death} during a call of `{}`, which starts over in another", self.code.name);
                attempt += 1;
            }
        })
    }

    pub(crate) fn lease(&self) -> Result<Result<Lease, String>> {
        self.scope.lease(&self.code.python_version, self.id())
    }

    /// The error for a call whose worker met this `death`.
    pub(crate) fn died(&self, death: &str) -> Error {
        self.scope.check().err().unwrap_or_else(|| {
            Error::Failed(format!(
                "the function `{}` gave no answer: {death}. It may have crashed or run out of memory; what it printed \
                 is in the server's output",
                self.code.name
            ))
        })
    }

    /// Makes one call in `worker`, which is of no more use after the outer error.
    pub(crate) fn converse(
        &self,
        worker: &mut Worker,
        request: &Value,
        parts: &[&[u8]],
        oracle: Oracle<'_>,
    ) -> io::Result<Result<Message>> {
        let id = self.id();
        let (mut header, mut parts) = (json!({ "function": id, "request": request }), parts.to_vec());
        if let Some(place) = worker.functions.iter().position(|held| *held == id) {
            worker.functions.remove(place);
        } else {
            header["define"] =
                json!({ "eval_type": self.code.eval_type, "options": self.options, "scope": self.scope.describe() });
            header["forget"] =
                worker.functions.len().ge(&HELD_FUNCTIONS).then(|| worker.functions.pop_front()).flatten().into();
            parts.push(&self.code.command);
        }
        worker.send(&header, &parts)?;
        loop {
            let message = worker.receive()?;
            // A worker drops a function that has raised.
            if let Some(traceback) = message.header["error"].as_str() {
                let name = &self.code.name;
                return Ok(Err(Error::Failed(format!("{EXCEPTION}, in the function `{name}`:\n{traceback}"))));
            }
            if message.header.get("ask").is_none() {
                worker.functions.push_back(id);
                return Ok(Ok(message));
            }
            match oracle(message) {
                Ok(answer) => worker.send(&answer.header, &Vec::from_iter(answer.parts.iter().map(Vec::as_slice)))?,
                Err(error) => worker.send(&json!({ "error": error.to_string() }), &[])?,
            }
        }
    }
}

/// DataFusion calls functions on the runtime's own threads, where a slow one would hold up every client.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}
