//! Arithmetic on numbers, quantities and durations. A string is a quantity if it can be, so `30m` is
//! thirty thousandths and `30m0s` half an hour. Integers stay exact until they overflow.

use serde_json::{Number, Value};

use self::Operand::{Amount, Duration, Scalar};
use super::{Answer, Call, Function, function};
use crate::expr::quantity::Quantity;
use crate::expr::{Error, duration, json};

pub const FUNCTIONS: &[Function] = &[
    function("abs", 1, |call| unary(call, i64::checked_abs, f64::abs)),
    function("add", 2, |call| binary(call, add)),
    function("avg", 1, average),
    function("ceil", 1, |call| unary(call, Some, f64::ceil)),
    function("divide", 2, |call| binary(call, divide)),
    function("floor", 1, |call| unary(call, Some, f64::floor)),
    function("modulo", 2, |call| binary(call, modulo)),
    function("multiply", 2, |call| binary(call, multiply)),
    function("round", 2, round),
    function("subtract", 2, |call| binary(call, subtract)),
    function("sum", 1, sum),
];

/// What decimal arithmetic costs, beside a step of evaluation.
const OPERATION_STEPS: usize = 20;

enum Operand {
    Scalar(Number),
    Amount(Quantity),
    Duration(i64),
}

fn operand(value: &Value) -> Result<Operand, Error> {
    let operand = match value {
        Value::Number(number) => Some(Scalar(number.clone())),
        Value::String(text) => {
            Quantity::parse(text).map(Amount).or_else(|| duration::parse(text).map(Duration))
        }
        _ => None,
    };
    let found = json::type_name(value);
    operand.ok_or_else(|| {
        Error::failed(format!("an operand of type {found} is no number, quantity or duration"))
    })
}

fn binary(call: &Call<'_>, operator: fn(Operand, Operand) -> Answer) -> Answer {
    call.env.step(OPERATION_STEPS)?;
    operator(operand(call.value(0))?, operand(call.value(1))?)
}

fn unary(call: &Call<'_>, exact: fn(i64) -> Option<i64>, inexact: fn(f64) -> f64) -> Answer {
    let number = call.number(0)?;
    number
        .as_i64()
        .and_then(exact)
        .map_or_else(|| finite(inexact(json::float(number))), |result| Ok(result.into()))
}

fn scalars(
    left: &Number,
    right: &Number,
    exact: fn(i64, i64) -> Option<i64>,
    inexact: fn(f64, f64) -> f64,
) -> Answer {
    match left.as_i64().zip(right.as_i64()).and_then(|(left, right)| exact(left, right)) {
        Some(result) => Ok(result.into()),
        None => finite(inexact(json::float(left), json::float(right))),
    }
}

fn finite(result: f64) -> Answer {
    json::number(result).map(Value::Number).ok_or_else(undefined)
}

fn undefined() -> Error {
    Error::failed("the result is out of range, or the divisor is zero")
}

fn mismatch() -> Error {
    Error::failed(
        "these kinds of operand do not go together; note that '30m' is a quantity and '30m0s' a duration",
    )
}

fn text_of_nanos(nanos: Option<i64>) -> Answer {
    nanos.map(|nanos| duration::format(nanos).into()).ok_or_else(undefined)
}

fn text_of_seconds(seconds: f64) -> Answer {
    let nanos = seconds * 1e9;
    text_of_nanos((nanos.abs() < i64::MAX as f64).then_some(nanos as i64))
}

fn as_quantity(number: &Number) -> Result<Quantity, Error> {
    Quantity::parse(&json::to_text(&number.clone().into())).ok_or_else(undefined)
}

fn add(left: Operand, right: Operand) -> Answer {
    match (left, right) {
        (Scalar(left), Scalar(right)) => scalars(&left, &right, i64::checked_add, |left, right| left + right),
        (Amount(left), Amount(right)) => Ok(left.add(&right).to_string().into()),
        (Duration(left), Duration(right)) => text_of_nanos(left.checked_add(right)),
        _ => Err(mismatch()),
    }
}

fn subtract(left: Operand, right: Operand) -> Answer {
    match (left, right) {
        (Scalar(left), Scalar(right)) => scalars(&left, &right, i64::checked_sub, |left, right| left - right),
        (Amount(left), Amount(right)) => Ok(left.sub(&right).to_string().into()),
        (Duration(left), Duration(right)) => text_of_nanos(left.checked_sub(right)),
        _ => Err(mismatch()),
    }
}

fn multiply(left: Operand, right: Operand) -> Answer {
    match (left, right) {
        (Scalar(left), Scalar(right)) => scalars(&left, &right, i64::checked_mul, |left, right| left * right),
        (Amount(amount), Scalar(factor)) | (Scalar(factor), Amount(amount)) => {
            Ok(amount.times(&as_quantity(&factor)?).to_string().into())
        }
        (Duration(nanos), Scalar(factor)) | (Scalar(factor), Duration(nanos)) => {
            text_of_seconds(duration::seconds(nanos) * json::float(&factor))
        }
        _ => Err(mismatch()),
    }
}

fn divide(left: Operand, right: Operand) -> Answer {
    let evenly = |left: i64, right: i64| left.checked_div(right).filter(|_| left % right == 0);
    match (left, right) {
        (Scalar(left), Scalar(right)) => scalars(&left, &right, evenly, |left, right| left / right),
        (Amount(left), Amount(right)) => finite(left.approximate() / right.approximate()),
        (Amount(left), Scalar(right)) => {
            Ok(left.over(&as_quantity(&right)?).ok_or_else(undefined)?.to_string().into())
        }
        (Duration(left), Duration(right)) => finite(duration::seconds(left) / duration::seconds(right)),
        (Duration(left), Scalar(right)) => text_of_seconds(duration::seconds(left) / json::float(&right)),
        _ => Err(mismatch()),
    }
}

fn modulo(left: Operand, right: Operand) -> Answer {
    let remainder = match (left, right) {
        (Scalar(left), Scalar(right)) => json::integer(&left)
            .zip(json::integer(&right))
            .and_then(|(left, right)| left.checked_rem(right))
            .map(Value::from),
        (Amount(left), Amount(right)) => left.remainder(&right).map(|rest| rest.to_string().into()),
        (Duration(left), Duration(right)) => return text_of_nanos(left.checked_rem(right)),
        _ => return Err(mismatch()),
    };
    remainder.ok_or_else(|| Error::failed("both operands must be whole, and the divisor not zero"))
}

fn sum(call: &Call<'_>) -> Answer {
    let (first, rest) = call.array(0)?.split_first().ok_or_else(|| Error::failed("the array is empty"))?;
    call.env.step(rest.len() * OPERATION_STEPS)?;
    rest.iter().try_fold(first.clone(), |total, next| add(operand(&total)?, operand(next)?))
}

fn average(call: &Call<'_>) -> Answer {
    let items = call.array(0)?;
    let total: Option<f64> = items.iter().map(Value::as_f64).sum();
    finite(total.ok_or_else(|| Error::failed("argument 1 must hold only numbers"))? / items.len() as f64)
}

fn round(call: &Call<'_>) -> Answer {
    let number = call.number(0)?;
    let places = u16::try_from(call.integer(1)?).map_err(|_| Error::failed("argument 2 is out of range"))?;
    let shift = 10_f64.powi(places.into());
    if number.is_f64() {
        finite((json::float(number) * shift).round() / shift)
    } else {
        Ok(number.clone().into())
    }
}
