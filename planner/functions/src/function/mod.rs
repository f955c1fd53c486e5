//! A scalar function as a list of overloads, each a typing rule and a kernel.
//!
//! A function takes its arguments in whatever types they have, and converts them by Spark's rules when it runs.
//! So DataFusion never puts one of Arrow's casts, which have other rules, in front of it.

mod library;
mod rowwise;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

pub(crate) use library::{Functions, Library};
pub(crate) use rowwise::*;

use crate::cast::{OnFailure, cast};
use crate::session::Session;
use crate::types::{is_implicit, type_name};

/// A call as the planner sees it.
pub(crate) struct Call<'a> {
    pub(crate) types: &'a [DataType],
    literals: &'a [Option<&'a ScalarValue>],
    pub(crate) session: &'a Session,
}

impl Call<'_> {
    pub(crate) fn with_types<'b>(&'b self, types: &'b [DataType]) -> Call<'b> {
        Call { types, literals: &[], session: self.session }
    }

    pub(crate) fn literal(&self, index: usize) -> Option<&ScalarValue> {
        self.literals.get(index).copied()?
    }

    pub(crate) fn text(&self, index: usize) -> Option<&str> {
        self.literals.get(index).copied()??.try_as_str()?
    }

    pub(crate) fn integer(&self, index: usize) -> Option<i32> {
        match self.literals.get(index).copied()??.cast_to(&DataType::Int32) {
            Ok(ScalarValue::Int32(value)) => value,
            _ => None,
        }
    }
}

/// The types that an overload wants its arguments in, and the type of its result.
pub(crate) type Typed = (Vec<DataType>, DataType);

/// A call as a kernel sees it. Each value has the wanted type, and `rows` rows or one that stands for all.
pub(crate) struct Args<'a> {
    pub(crate) name: &'a str,
    pub(crate) values: Vec<ArrayRef>,
    pub(crate) rows: usize,
    pub(crate) result: &'a DataType,
    pub(crate) session: &'a Session,
}

impl Args<'_> {
    /// An argument with a value for each row.
    pub(crate) fn full(&self, index: usize) -> Result<ArrayRef> {
        let value = &self.values[index];
        if value.len() == self.rows {
            return Ok(Arc::clone(value));
        }
        Ok(take(value, &UInt32Array::from_value(0, self.rows), None)?)
    }

    pub(crate) fn all_full(&self) -> Result<Vec<ArrayRef>> {
        (0..self.values.len()).map(|index| self.full(index)).collect()
    }
}

type Typing = Box<dyn Fn(&Call<'_>) -> Option<Typed> + Send + Sync>;
type Kernel = Box<dyn Fn(&Args<'_>) -> Result<ArrayRef> + Send + Sync>;
type Check = Box<dyn Fn(&Call<'_>) -> Result<()> + Send + Sync>;
type Lowering = fn(Vec<Expr>, &Functions) -> Result<Expr>;

pub(crate) struct Overload {
    typing: Typing,
    kernel: Kernel,
    /// The values of the last parameters when they are left out, and the number of parameters before them.
    defaults: (usize, Vec<ScalarValue>),
    check: Option<Check>,
    lowering: Option<Lowering>,
    volatile: bool,
    preferred: bool,
}

impl Overload {
    pub(crate) fn new(
        typing: impl Fn(&Call<'_>) -> Option<Typed> + Send + Sync + 'static,
        kernel: impl Fn(&Args<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let (typing, kernel) = (Box::new(typing), Box::new(kernel));
        Self {
            typing,
            kernel,
            defaults: (0, Vec::new()),
            check: None,
            lowering: None,
            volatile: false,
            preferred: false,
        }
    }

    /// Makes the parameters after the first `required` optional.
    pub(crate) fn defaults<T: Into<ScalarValue>>(
        &mut self,
        required: usize,
        values: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        self.defaults = (required, values.into_iter().map(Into::into).collect());
        self
    }

    /// Refuses a call when it is planned, before any data is read.
    pub(crate) fn check(&mut self, check: impl Fn(&Call<'_>) -> Result<()> + Send + Sync + 'static) -> &mut Self {
        self.check = Some(Box::new(check));
        self
    }

    /// Refuses a call whose argument is a literal that `read` cannot read.
    pub(crate) fn check_text<T: 'static>(&mut self, index: usize, read: fn(&str) -> Result<T>) -> &mut Self {
        self.check(move |call| call.text(index).map_or(Ok(()), |text| read(text).map(drop)))
    }

    /// Has the analyzer replace the call, whose arguments are converted first.
    pub(crate) fn lowering(&mut self, lowering: Lowering) -> &mut Self {
        self.lowering = Some(lowering);
        self
    }

    pub(crate) fn volatile(&mut self) -> &mut Self {
        self.volatile = true;
        self
    }

    /// Makes this overload win whenever its typing accepts a call.
    pub(crate) fn preferred(&mut self) -> &mut Self {
        self.preferred = true;
        self
    }

    fn omitted(&self, given: usize) -> &[ScalarValue] {
        let (required, defaults) = &self.defaults;
        given.checked_sub(*required).and_then(|skip| defaults.get(skip..)).unwrap_or_default()
    }
}

pub(crate) struct Function {
    name: &'static str,
    overloads: Arc<[Overload]>,
    signature: Signature,
    session: Arc<Session>,
}

impl Function {
    fn new(name: &'static str, overloads: Arc<[Overload]>, session: Arc<Session>) -> Self {
        let volatile = overloads.iter().any(|overload| overload.volatile);
        let signature = Signature::user_defined(if volatile { Volatility::Volatile } else { Volatility::Immutable });
        Self { name, overloads, signature, session }
    }

    /// The first overload among those that need the fewest arguments converted.
    fn resolve(&self, types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<(&Overload, Typed)> {
        let given: Vec<_> = types.iter().map(|ty| self.session.canonical(ty)).collect();
        let mut best = None;
        for overload in self.overloads.iter() {
            let omitted = overload.omitted(given.len());
            let types: Vec<_> = given.iter().cloned().chain(omitted.iter().map(ScalarValue::data_type)).collect();
            let literals: Vec<_> = literals.iter().copied().chain(omitted.iter().map(Some)).collect();
            let call = Call { types: &types, literals: &literals, session: &self.session };
            let Some(typed) = (overload.typing)(&call) else { continue };
            if typed.0.len() != types.len() || !types.iter().zip(&typed.0).all(|(from, to)| is_implicit(from, to)) {
                continue;
            }
            let conversions = types.iter().zip(&typed.0).filter(|(from, to)| from != to && !overload.preferred).count();
            if best.as_ref().is_none_or(|(fewest, _, _)| conversions < *fewest) {
                best = Some((conversions, overload, typed));
            }
        }
        let Some((_, overload, typed)) = best else {
            let types: Vec<_> = given.iter().map(type_name).collect();
            return plan_err!(
                "`{}` does not take ({}). Check the number of arguments, their types, and which must be literals",
                crate::operators::symbol(self.name).unwrap_or(self.name),
                types.join(", ")
            );
        };
        Ok((overload, typed))
    }

    /// How to replace a call with these argument types, and the types that the replacement needs.
    pub(crate) fn lowering(&self, types: &[DataType]) -> Result<Option<(Lowering, Vec<DataType>)>> {
        let (overload, (wanted, _)) = self.resolve(types, &vec![None; types.len()])?;
        Ok(overload.lowering.map(|lowering| (lowering, wanted)))
    }

    pub(crate) fn may_lower(&self) -> bool {
        self.overloads.iter().any(|overload| overload.lowering.is_some())
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let names: Vec<_> = args.iter().map(|arg| arg.schema_name().to_string()).collect();
        Ok(match (crate::operators::symbol(self.name), names.as_slice()) {
            (Some(symbol), [left, right]) => format!("({left} {symbol} {right})"),
            _ => format!("{}({})", self.name, names.join(", ")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.resolve(types, &vec![None; types.len()])?.1.1)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types: Vec<_> = args.arg_fields.iter().map(|field| self.session.canonical(field.data_type())).collect();
        let call = Call { types: &types, literals: args.scalar_arguments, session: &self.session };
        let (overload, (_, result)) = self.resolve(&types, args.scalar_arguments)?;
        overload.check.as_ref().map_or(Ok(()), |check| check(&call))?;
        Ok(Arc::new(Field::new(self.name, result, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = call.return_type();
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(result)));
        }
        let types: Vec<_> = call.args.iter().map(ColumnarValue::data_type).collect();
        let literals: Vec<_> = call.args.iter().map(as_scalar).collect();
        let (overload, (wanted, _)) = self.resolve(&types, &literals)?;
        let given = call.args.iter().map(one_or_all_rows);
        let values = given.chain(overload.omitted(types.len()).iter().map(ScalarValue::to_array));
        let values = values.zip(&wanted).map(|(value, ty)| cast(&value?, ty, OnFailure::Error, &self.session));
        let constant = literals.iter().all(Option::is_some);
        let rows = if constant { 1 } else { call.number_rows };
        let args =
            Args { name: self.name, values: values.collect::<Result<_>>()?, rows, result, session: &self.session };
        to_columnar((overload.kernel)(&args)?, constant)
    }
}

pub(crate) fn as_scalar(value: &ColumnarValue) -> Option<&ScalarValue> {
    if let ColumnarValue::Scalar(scalar) = value { Some(scalar) } else { None }
}

pub(crate) fn one_or_all_rows(value: &ColumnarValue) -> Result<ArrayRef> {
    match value {
        ColumnarValue::Array(array) => Ok(Arc::clone(array)),
        ColumnarValue::Scalar(scalar) => scalar.to_array(),
    }
}

pub(crate) fn to_columnar(array: ArrayRef, constant: bool) -> Result<ColumnarValue> {
    Ok(if constant { ColumnarValue::Scalar(ScalarValue::try_from_array(&array, 0)?) } else { array.into() })
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.session == other.session
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
