//! Functions that apply a lambda to the elements of arrays and the entries of maps.

pub(crate) mod pushdown;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array};
use arrow::compute::{interleave, take, take_arrays};
use arrow::datatypes::{DataType, Field, FieldRef, Int32Type};
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ValueOrLambda, Volatility,
};

use crate::cast::{OnFailure, cast};
use crate::nested::{Lists, pick};
use crate::scalar::{check_count, unique_map};
use crate::session::Session;
use crate::types::{array_of, common_type, map_of, map_parts, type_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Transform,
    Filter,
    Exists,
    Forall,
    Aggregate,
    ZipWith,
    TransformKeys,
    TransformValues,
    MapFilter,
    Sort,
}

use Kind::*;

pub(crate) fn all(session: &Arc<Session>) -> impl Iterator<Item = Arc<HigherOrderUDF>> {
    [
        ("transform", Transform, "array, x -> value"),
        ("filter", Filter, "array, x -> condition"),
        ("exists", Exists, "array, x -> condition"),
        ("forall", Forall, "array, x -> condition"),
        ("aggregate", Aggregate, "array, start, (sum, x) -> sum [, sum -> result]"),
        ("reduce", Aggregate, "array, start, (sum, x) -> sum [, sum -> result]"),
        ("array_sort", Sort, "array, (x, y) -> negative if x comes first, else 0 or positive"),
        ("zip_with", ZipWith, "array, array, (x, y) -> value"),
        ("transform_keys", TransformKeys, "map, (k, v) -> key"),
        ("transform_values", TransformValues, "map, (k, v) -> value"),
        ("map_filter", MapFilter, "map, (k, v) -> condition"),
    ]
    .into_iter()
    .map(|(name, kind, usage)| {
        let signature = HigherOrderSignature::variadic_any(Volatility::Immutable);
        Arc::new(HigherOrderUDF::new_from_impl(WithLambda { name, kind, usage, signature, session: session.clone() }))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WithLambda {
    name: &'static str,
    kind: Kind,
    usage: &'static str,
    signature: HigherOrderSignature,
    session: Arc<Session>,
}

impl WithLambda {
    fn misuse(&self) -> DataFusionError {
        plan_datafusion_err!("the arguments of {0} do not fit. Write {0}({1})", self.name, self.usage)
    }

    /// The canonical types of the values, which precede the lambdas.
    fn value_types<L>(&self, args: &[ValueOrLambda<FieldRef, L>]) -> Result<Vec<DataType>> {
        let value = |arg: &ValueOrLambda<FieldRef, L>| match arg {
            ValueOrLambda::Value(field) => Some(self.session.canonical(field.data_type())),
            ValueOrLambda::Lambda(_) => None,
        };
        let types: Vec<_> = args.iter().map_while(value).collect();
        let lambdas = args.len() - types.len();
        let fits = types.len() == 1 + usize::from(matches!(self.kind, Aggregate | ZipWith))
            && args[types.len()..].iter().all(|arg| value(arg).is_none())
            && (lambdas == 1 || (lambdas == 2 && self.kind == Aggregate));
        if fits { Ok(types) } else { Err(self.misuse()) }
    }

    fn parameters(&self, values: &[DataType]) -> Result<Vec<DataType>> {
        let item = |index: usize| match &values[index] {
            DataType::List(item) => Ok(item.data_type().clone()),
            _ => Err(self.misuse()),
        };
        Ok(match self.kind {
            Transform | Filter | Exists | Forall => vec![item(0)?, DataType::Int32],
            Aggregate => vec![values[1].clone(), item(0)?],
            ZipWith => vec![item(0)?, item(1)?],
            Sort => vec![item(0)?; 2],
            _ => map_parts(&values[0])
                .map(|(key, value)| vec![key.clone(), value.clone()])
                .ok_or_else(|| self.misuse())?,
        })
    }

    /// Evaluates a lambda on `parameters`. `rows` gives the row that each of their positions belongs to.
    fn apply(
        &self,
        lambda: &LambdaArgument,
        parameters: [&ArrayRef; 2],
        rows: impl Iterator<Item = usize>,
        to: &DataType,
    ) -> Result<ArrayRef> {
        if parameters[0].is_empty() {
            return Ok(arrow::array::new_empty_array(to));
        }
        let spread = |captured: &[ArrayRef]| {
            Ok(take_arrays(captured, &UInt32Array::from_iter_values(rows.map(|row| row as u32)), None)?)
        };
        let result = lambda.evaluate(&[&|| Ok(parameters[0].clone()), &|| Ok(parameters[1].clone())], spread)?;
        cast(&result.into_array(parameters[0].len())?, to, OnFailure::Error, &self.session)
    }

    /// Steps through all rows at once: their first elements, then their second, and so on.
    fn fold(&self, lists: &Lists, start: &ArrayRef, lambdas: &[&LambdaArgument], to: &DataType) -> Result<ArrayRef> {
        let valid_rows: Vec<_> = (0..lists.len()).filter(|&row| lists.is_valid(row)).collect();
        let (mut rows, mut sums) = (valid_rows.clone(), pick(start, valid_rows.iter().copied().map(Some))?);
        let (mut finished, mut results) = (Vec::new(), vec![(0, 0); lists.len()]);
        for nth in 0.. {
            let (going, done): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&at| nth < lists.range(rows[at]).len());
            if !done.is_empty() || going.is_empty() {
                done.iter().enumerate().for_each(|(place, &at)| results[rows[at]] = (finished.len(), place));
                finished.push(pick(&sums, done.into_iter().map(Some))?);
                sums = take(&sums, &UInt32Array::from_iter_values(going.iter().map(|&at| at as u32)), None)?;
                rows = going.into_iter().map(|at| rows[at]).collect();
            }
            if rows.is_empty() {
                break;
            }
            let elements = pick(&lists.values, rows.iter().map(|&row| Some(lists.range(row).start + nth)))?;
            sums = self.apply(lambdas[0], [&sums, &elements], rows.iter().copied(), start.data_type())?;
        }
        let results: Vec<_> = valid_rows.iter().map(|&row| results[row]).collect();
        let mut sums = interleave(&finished.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &results)?;
        if let Some(finish) = lambdas.get(1) {
            sums = self.apply(finish, [&sums, &sums], valid_rows.into_iter(), to)?;
        }
        let mut places = 0..;
        pick(&sums, (0..lists.len()).map(|row| if lists.is_valid(row) { places.next() } else { None }))
    }

    /// Compares all pairs of a row's elements at once, and ranks each element by how many come before it.
    fn sort(&self, lists: &Lists, lambda: &LambdaArgument) -> Result<ArrayRef> {
        check_count(lists.offsets.lengths().map(|length| length * length).sum())?;
        let pairs = || {
            let elements = lists.rows_of_elements().enumerate();
            elements.flat_map(|(left, row)| lists.range(row).map(move |right| (row, left, right)))
        };
        let left = pick(&lists.values, pairs().map(|(_, left, _)| Some(left)))?;
        let right = pick(&lists.values, pairs().map(|(.., right)| Some(right)))?;
        let signs = self.apply(lambda, [&left, &right], pairs().map(|(row, ..)| row), &DataType::Int32)?;
        let mut ranks = vec![0; lists.values.len()];
        for ((_, left, _), sign) in pairs().zip(signs.as_primitive::<Int32Type>()) {
            let Some(sign) = sign else {
                return exec_err!("the lambda of array_sort gave NULL. Let it order nulls too");
            };
            ranks[left] += usize::from(sign > 0);
        }
        let sorted = Lists::gather(&lists.values, lists.len(), |row, picks| {
            let start = picks.len();
            picks.extend(lists.range(row));
            picks[start..].sort_by_key(|&at| ranks[at]);
            Ok(lists.is_valid(row))
        });
        sorted?.into_array()
    }

    fn evaluate(&self, values: &[ArrayRef], lambdas: &[&LambdaArgument], body: &DataType) -> Result<ArrayRef> {
        let lists = Lists::of(&values[0])?;
        let (lists, first, second) = match self.kind {
            Sort => return self.sort(&lists, lambdas[0]),
            Aggregate => return self.fold(&lists, &values[1], lambdas, body),
            ZipWith => {
                let (lists, columns) = Lists::align(&[lists, Lists::of(&values[1])?], values[0].len())?;
                (lists, columns[0].clone(), columns[1].clone())
            }
            TransformKeys | TransformValues | MapFilter => {
                let (keys, values) = (lists.field(0)?, lists.field(1)?);
                (lists, keys, values)
            }
            _ => {
                let indexes = Int32Array::from_iter_values(lists.offsets.lengths().flat_map(|length| 0..length as i32));
                let elements = Arc::clone(&lists.values);
                (lists, elements, Arc::new(indexes) as ArrayRef)
            }
        };
        let is_test = matches!(self.kind, Filter | MapFilter | Exists | Forall);
        let body = if is_test { &DataType::Boolean } else { body };
        let results = self.apply(lambdas[0], [&first, &second], lists.rows_of_elements(), body)?;
        let gives = |at: usize, outcome| results.is_valid(at) && results.as_boolean().value(at) == outcome;
        match self.kind {
            TransformKeys => unique_map(lists, results, second, &self.session),
            TransformValues => lists.into_map(first, results),
            Filter | MapFilter => {
                let kept = Lists::gather(&lists.values, lists.len(), |row, picks| {
                    picks.extend(lists.range(row).filter(|&at| gives(at, true)));
                    Ok(lists.is_valid(row))
                })?;
                if self.kind == Filter {
                    return kept.into_array();
                }
                let (keys, values) = (kept.field(0)?, kept.field(1)?);
                kept.into_map(keys, values)
            }
            Exists | Forall => {
                let decisive = self.kind == Exists;
                let outcome = |row| match lists.get(row)?.any(|at| gives(at, decisive)) {
                    true => Some(decisive),
                    false => lists.range(row).all(|at| results.is_valid(at)).then_some(!decisive),
                };
                Ok(Arc::new((0..lists.len()).map(outcome).collect::<BooleanArray>()))
            }
            _ => lists.with_values(results).into_array(),
        }
    }
}

impl HigherOrderUDFImpl for WithLambda {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _step: usize,
        args: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        let values = self.value_types(args)?;
        let fields: Vec<_> = self.parameters(&values)?.into_iter().map(|ty| Field::new("", ty, true).into()).collect();
        let finish = (args.len() - values.len() == 2).then(|| fields[..1].to_vec());
        Ok(LambdaParametersProgress::Complete([fields].into_iter().chain(finish).collect()))
    }

    fn return_field_from_args(&self, args: HigherOrderReturnFieldArgs<'_>) -> Result<FieldRef> {
        let values = self.value_types(args.arg_fields)?;
        let parameters = self.parameters(&values)?;
        let bodies = args.arg_fields[values.len()..]
            .iter()
            .map(|(ValueOrLambda::Value(body) | ValueOrLambda::Lambda(body))| self.session.canonical(body.data_type()));
        let bodies: Vec<_> = bodies.collect();
        let body = bodies[0].clone();
        let result = match self.kind {
            Transform | ZipWith => array_of(body),
            TransformKeys => map_of(body, parameters[1].clone()),
            TransformValues => map_of(parameters[0].clone(), body),
            Aggregate if common_type(&body, &values[1]).as_ref() != Some(&values[1]) => {
                let (start, step) = (type_name(&values[1]), type_name(&body));
                return plan_err!(
                    "{} starts with {start}, but its lambda gives {step}. Cast them to one type",
                    self.name
                );
            }
            Aggregate => bodies.get(1).unwrap_or(&values[1]).clone(),
            Sort if body == DataType::Int32 => values[0].clone(),
            Sort => return Err(self.misuse()),
            _ if !matches!(body, DataType::Boolean | DataType::Null) => return Err(self.misuse()),
            Filter | MapFilter => values[0].clone(),
            Exists | Forall => DataType::Boolean,
        };
        Ok(Field::new(self.name, result, true).into())
    }

    fn clear_null_values(&self) -> bool {
        false
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(arrow::array::new_empty_array(call.return_type()).into());
        }
        let (mut values, mut lambdas, mut body) = (Vec::new(), Vec::new(), DataType::Null);
        for (arg, ValueOrLambda::Value(field) | ValueOrLambda::Lambda(field)) in call.args.iter().zip(&call.arg_fields)
        {
            body = self.session.canonical(field.data_type());
            match arg {
                ValueOrLambda::Lambda(lambda) => lambdas.push(lambda),
                ValueOrLambda::Value(value) => {
                    values.push(cast(&value.to_array(call.number_rows)?, &body, OnFailure::Error, &self.session)?);
                }
            }
        }
        Ok(self.evaluate(&values, &lambdas, &body)?.into())
    }
}
