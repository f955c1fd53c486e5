//! The messages that carry Python functions, as the functions and plans of `rillway_python`.

use arrow::datatypes::{DataType, Fields};
use rillway::DataFrame;
use rillway_python::{Code, Scope, Udf};

use crate::plan::{self, Error, Kind, Result, types};
use crate::proto::common_inline_user_defined_function::Function;
use crate::proto::expression::ExprType;
use crate::proto::relation::RelType;
use crate::proto::{self, CommonInlineUserDefinedFunction};

impl From<rillway_python::Error> for Error {
    fn from(error: rillway_python::Error) -> Self {
        let kind = if matches!(error, rillway_python::Error::Refused(_)) { Kind::Analysis } else { Kind::Failed };
        Self { kind, class: None, message: error.to_string() }
    }
}

/// The code of `foreach` or `foreachBatch`.
pub(crate) fn sink_code(name: &str, function: &proto::PythonUdf) -> Code {
    Code {
        name: name.to_owned(),
        eval_type: function.eval_type,
        command: function.command.clone(),
        python_version: function.python_ver.clone(),
        is_deterministic: false,
    }
}

/// A function's code, and the type that it returns.
fn open(function: Option<&CommonInlineUserDefinedFunction>, zone: &str) -> Result<(Code, DataType)> {
    let function = function.ok_or_else(|| Error::invalid("the operation has no function"))?;
    let Some(Function::PythonUdf(python)) = &function.function else {
        return Err(Error::unsupported(format!("`{}`, a function in Java or Scala,", function.function_name)));
    };
    let returns = python.output_type.as_ref().ok_or_else(|| Error::invalid("the function has no return type"))?;
    let code = Code { is_deterministic: function.deterministic, ..sink_code(&function.function_name, python) };
    Ok((code, types::to_arrow(returns, zone)?))
}

fn fields(kind: DataType, what: &str) -> Result<Fields> {
    match kind {
        DataType::Struct(fields) => Ok(fields),
        _ => Err(Error::invalid(format!("{what} must be a list of columns, such as 'user STRING, total LONG'"))),
    }
}

/// A function that an expression calls, or that `spark.udf.register` names.
pub(crate) fn function(scope: &Scope, function: &CommonInlineUserDefinedFunction) -> Result<Udf> {
    let (code, returns) = open(Some(function), scope.time_zone())?;
    let keyword = |argument: &proto::Expression| match &argument.expr_type {
        Some(ExprType::NamedArgumentExpression(named)) => Some(named.key.clone()),
        _ => None,
    };
    Ok(scope.udf(code, returns, function.arguments.iter().map(keyword).collect())?)
}

/// The rows of a relation that hands its `inputs` to a function.
pub(crate) fn apply(scope: &Scope, relation: &proto::Relation, inputs: Vec<plan::Input>) -> Result<DataFrame> {
    let lacking = || Error::invalid("the operation lacks an input");
    let session = inputs.first().ok_or_else(lacking)?.rows.session().clone();
    let is_streaming = inputs.iter().any(|input| input.rows.is_streaming());
    let mut inputs = inputs.into_iter().map(|plan::Input { rows, keys, event_time }| rillway_python::Input {
        plan: rows.plan().clone(),
        keys,
        event_time,
    });
    let (input, second) = (inputs.next().ok_or_else(lacking)?, inputs.next());
    let open = |function: Option<&CommonInlineUserDefinedFunction>| {
        let (code, returns) = open(function, scope.time_zone())?;
        Ok::<_, Error>((code, fields(returns, "the schema of the function's output")?))
    };
    let plan = match &relation.rel_type {
        Some(RelType::MapPartitions(map)) => {
            let (code, output) = open(map.func.as_ref())?;
            scope.map_partitions(code, input, output, is_streaming)
        }
        Some(RelType::GroupMap(map)) => match (open(map.func.as_ref())?, &map.transform_with_state_info) {
            ((code, output), None) => scope.group_map(code, input, output),
            ((code, output), Some(info)) => {
                scope.transform_with_state(code, input, second, output, &info.time_mode, info.event_time_column_name())
            }
        },
        Some(RelType::CoGroupMap(_)) if is_streaming => return Err(Error::unsupported("cogroup on a stream")),
        Some(RelType::CoGroupMap(map)) => {
            let (code, output) = open(map.func.as_ref())?;
            scope.cogroup_map(code, input, second.ok_or_else(lacking)?, output)
        }
        Some(RelType::ApplyInPandasWithState(_)) if !is_streaming => {
            return Err(Error::unsupported("applyInPandasWithState in a batch query"));
        }
        Some(RelType::ApplyInPandasWithState(map)) => {
            if !["append", "update"].iter().any(|mode| mode.eq_ignore_ascii_case(&map.output_mode)) {
                return Err(Error::unsupported(format!("applyInPandasWithState in the mode '{}'", map.output_mode)));
            }
            let (code, output) = open(map.func.as_ref())?;
            let state = fields(types::parse(&map.state_schema, scope.time_zone())?, "stateStructType")?;
            scope.apply_with_state(code, input, output, state, &map.timeout_conf)
        }
        _ => return Err(Error::invalid("the operation takes no Python function")),
    };
    Ok(session.frame(plan?))
}
