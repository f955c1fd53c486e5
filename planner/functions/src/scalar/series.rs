//! Functions that give each row the next value of a series: random numbers from a seed, and row numbers.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use xxhash_rust::xxh3::xxh3_128_with_seed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Uniform,
    Normal,
    Uuid,
    Count,
}

pub(crate) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let names = [
        ("rand", Kind::Uniform),
        ("random", Kind::Uniform),
        ("randn", Kind::Normal),
        ("uuid", Kind::Uuid),
        ("monotonically_increasing_id", Kind::Count),
    ];
    names.into_iter().map(|(name, kind)| {
        let signature = Signature::user_defined(Volatility::Volatile);
        Arc::new(ScalarUDF::new_from_impl(Series { name, kind, signature, position: None }))
    })
}

#[derive(Debug)]
struct Series {
    name: &'static str,
    kind: Kind,
    signature: Signature,
    /// How many values this call has given. Optimizing a plan gives each call that needs one its own.
    position: Option<Arc<AtomicU64>>,
}

impl ScalarUDFImpl for Series {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [] => Ok(Vec::new()),
            [seed] if self.kind != Kind::Count && seed.is_integer() => Ok(types.to_vec()),
            _ if self.kind == Kind::Count => plan_err!("{}() takes no arguments", self.name),
            _ => plan_err!("{}() takes nothing, or a whole number as its seed", self.name),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::Uniform | Kind::Normal => DataType::Float64,
            Kind::Uuid => DataType::Utf8,
            Kind::Count => DataType::Int64,
        })
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if self.position.is_some() || (args.is_empty() && self.kind != Kind::Count) {
            return Ok(ExprSimplifyResult::Original(args));
        }
        let own = Self { signature: self.signature.clone(), position: Some(Arc::default()), ..*self };
        Ok(ExprSimplifyResult::Simplified(ScalarUDF::new_from_impl(own).call(args)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let seed = match call.args.first() {
            None => RandomState::new().hash_one(std::time::SystemTime::now()),
            Some(ColumnarValue::Scalar(seed)) => match seed.cast_to(&DataType::Int64)? {
                ScalarValue::Int64(seed) => seed.unwrap_or(0) as u64,
                _ => return internal_err!("a seed is a BIGINT"),
            },
            Some(_) => return plan_err!("the seed of {}() must be a constant", self.name),
        };
        let count = call.number_rows as u64;
        let first = self.position.as_ref().map_or(0, |position| position.fetch_add(count, Ordering::Relaxed));
        let bits = (first..first + count).map(|position| xxh3_128_with_seed(&position.to_le_bytes(), seed));
        let fraction = |bits: u128| (bits as u64 >> 11) as f64 / (1u64 << 53) as f64;
        // The Box-Muller transform of two fractions.
        let normal =
            |bits| (-2.0 * (1.0 - fraction(bits)).ln()).sqrt() * (std::f64::consts::TAU * fraction(bits >> 64)).cos();
        let values: ArrayRef = match self.kind {
            Kind::Uniform => Arc::new(Float64Array::from_iter_values(bits.map(fraction))),
            Kind::Normal => Arc::new(Float64Array::from_iter_values(bits.map(normal))),
            Kind::Uuid => Arc::new(StringArray::from_iter_values(bits.map(uuid))),
            Kind::Count => Arc::new(Int64Array::from_iter_values(first as i64..(first + count) as i64)),
        };
        Ok(values.into())
    }
}

fn uuid(bits: u128) -> String {
    uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid().to_string()
}

impl PartialEq for Series {
    fn eq(&self, other: &Self) -> bool {
        let place = |series: &Self| series.position.as_ref().map(Arc::as_ptr);
        self.name == other.name && place(self) == place(other)
    }
}

impl Eq for Series {}

impl Hash for Series {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
