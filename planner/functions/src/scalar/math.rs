//! Functions of real numbers, and of bits.

use std::f64::consts::E;

use crate::function::{Double, Int, Library, Long, define};

pub(super) fn register(library: &mut Library) {
    type Real = fn(f64) -> f64;
    let total: [(&str, Real); 24] = [
        ("sqrt", f64::sqrt),
        ("cbrt", f64::cbrt),
        ("exp", f64::exp),
        ("expm1", f64::exp_m1),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tan", f64::tan),
        ("cot", |x| x.tan().recip()),
        ("sec", |x| x.cos().recip()),
        ("csc", |x| x.sin().recip()),
        ("asin", f64::asin),
        ("acos", f64::acos),
        ("atan", f64::atan),
        ("sinh", f64::sinh),
        ("cosh", f64::cosh),
        ("tanh", f64::tanh),
        ("asinh", f64::asinh),
        ("acosh", f64::acosh),
        ("atanh", f64::atanh),
        ("degrees", f64::to_degrees),
        ("radians", f64::to_radians),
        ("rint", f64::round_ties_even),
        ("sign", sign),
        ("signum", sign),
    ];
    for (name, function) in total {
        define!(library, name, |x: Double| -> Double { function(x) });
    }
    let logarithms: [(&str, Real, f64); 5] = [
        ("ln", f64::ln, 0.0),
        ("log", f64::ln, 0.0),
        ("log10", f64::log10, 0.0),
        ("log2", |x| x.ln() / std::f64::consts::LN_2, 0.0),
        ("log1p", f64::ln_1p, -1.0),
    ];
    for (name, function, pole) in logarithms {
        define!(library, name, |x: Double| -> Double { if x <= pole { None } else { Some(function(x)) } });
    }
    define!(library, "log", |base: Double, x: Double| -> Double {
        if base <= 0.0 || x <= 0.0 { None } else { Some(x.ln() / base.ln()) }
    });
    define!(library, "pow power", |x: Double, y: Double| -> Double {
        if y.is_nan() || (y.is_infinite() && x.abs() == 1.0) { f64::NAN } else { x.powf(y) }
    });
    define!(library, "atan2", |y: Double, x: Double| -> Double { (y + 0.0).atan2(x + 0.0) });
    define!(library, "hypot", |x: Double, y: Double| -> Double { x.hypot(y) });
    library.add(
        "e",
        |_| Some((vec![], arrow::datatypes::DataType::Float64)),
        |_| Ok(std::sync::Arc::new(arrow::array::Float64Array::from(vec![E]))),
    );
    library.add(
        "spark_partition_id",
        |_| Some((vec![], arrow::datatypes::DataType::Int32)),
        |_| Ok(std::sync::Arc::new(arrow::array::Int32Array::from(vec![0]))),
    );
    define!(library, "factorial", |n: Int| -> Long {
        (0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>())
    });
    define!(library, "width_bucket", |x: Double, from: Double, to: Double, count: Long| -> Long {
        let valid = count > 0 && count < i64::MAX && !x.is_nan() && from.is_finite() && to.is_finite() && from != to;
        valid.then(|| ((count as f64 * (x - from) / (to - from)).floor() as i64).clamp(-1, count) + 1)
    });
    shifts(library);
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { x } else { x.signum() }
}

fn shifts(library: &mut Library) {
    define!(library, "shiftleft", |x: Int, by: Int| -> Int { x.wrapping_shl(by as u32) });
    define!(library, "shiftleft", |x: Long, by: Int| -> Long { x.wrapping_shl(by as u32) });
    define!(library, "shiftright", |x: Int, by: Int| -> Int { x.wrapping_shr(by as u32) });
    define!(library, "shiftright", |x: Long, by: Int| -> Long { x.wrapping_shr(by as u32) });
    define!(library, "shiftrightunsigned", |x: Int, by: Int| -> Int { (x as u32).wrapping_shr(by as u32) as i32 });
    define!(library, "shiftrightunsigned", |x: Long, by: Int| -> Long { (x as u64).wrapping_shr(by as u32) as i64 });
}
