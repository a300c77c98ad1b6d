//! Sums from which a term can be taken out again, and which hardly depend on the order of their terms.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, Decimal256Array, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};

pub(super) trait Sum: Copy + Default + Send + 'static {
    /// The names of its columns, which are part of the checkpoint format.
    const NAMES: &[&str];

    type Term: ArrowPrimitiveType;

    fn of(term: <Self::Term as ArrowPrimitiveType>::Native) -> Self;

    /// `sign` is 1 or -1.
    fn add(&mut self, other: Self, sign: i64);

    /// Whether its terms have cancelled.
    fn is_zero(self) -> bool;

    /// `scale` is that of decimal terms.
    fn columns(sums: impl Iterator<Item = Self> + Clone, scale: i8) -> Vec<ArrayRef>;

    /// Reads a row of those columns.
    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self;
}

fn column<T: ArrowPrimitiveType>(values: impl Iterator<Item = T::Native>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_iter_values(values))
}

/// Wraps around, as Flink's does.
impl Sum for i64 {
    const NAMES: &[&str] = &["sum"];

    type Term = Int64Type;

    fn of(term: i64) -> Self {
        term
    }

    fn add(&mut self, other: Self, sign: i64) {
        *self = self.wrapping_add(other.wrapping_mul(sign));
    }

    fn is_zero(self) -> bool {
        self == 0
    }

    fn columns(sums: impl Iterator<Item = Self> + Clone, _: i8) -> Vec<ArrayRef> {
        vec![column::<Int64Type>(sums)]
    }

    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let sums = columns[0].as_primitive::<Int64Type>();
        move |row| sums.value(row)
    }
}

/// Adds the terms' halves apart, so that only the result can overflow, and nothing on the way to it.
#[derive(Clone, Copy, Default)]
pub(super) struct DecimalSum {
    high: i128,
    low: i128,
}

impl DecimalSum {
    pub fn value(self) -> i256 {
        (i256::from_i128(self.high) << 64_u8) + i256::from_i128(self.low)
    }
}

impl Sum for DecimalSum {
    const NAMES: &[&str] = &["sum"];

    type Term = Decimal128Type;

    fn of(term: i128) -> Self {
        Self { high: term >> 64, low: i128::from(term as u64) }
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.high += other.high * i128::from(sign);
        self.low += other.low * i128::from(sign);
    }

    fn is_zero(self) -> bool {
        self.value() == i256::ZERO
    }

    fn columns(sums: impl Iterator<Item = Self> + Clone, scale: i8) -> Vec<ArrayRef> {
        let sums = Decimal256Array::from_iter_values(sums.map(Self::value));
        vec![Arc::new(sums.with_data_type(DataType::Decimal256(76, scale)))]
    }

    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let sums = columns[0].as_primitive::<Decimal256Type>();
        move |row| Self {
            high: (sums.value(row) >> 64_u8).as_i128(),
            low: i128::from(sums.value(row).as_i128() as u64),
        }
    }
}

/// A compensated sum, so that a huge term which has left again does not take the small ones with it.
#[derive(Clone, Copy, Default)]
pub(super) struct FloatSum {
    sum: f64,
    error: f64,
    /// How many terms are infinite. A NaN counts as one of each, which add up to it.
    plus_infinite: i64,
    minus_infinite: i64,
}

impl FloatSum {
    /// Exact, unless it overflows.
    fn product(a: f64, b: f64) -> Self {
        let product = a * b;
        Self { error: if product.is_finite() { a.mul_add(b, -product) } else { 0.0 }, ..Self::of(product) }
    }

    pub fn value(self) -> f64 {
        match (self.plus_infinite > 0, self.minus_infinite > 0) {
            (true, true) => f64::NAN,
            (true, false) => f64::INFINITY,
            (false, true) => f64::NEG_INFINITY,
            _ if self.sum.is_finite() => self.sum + self.error,
            _ => self.sum,
        }
    }
}

impl Sum for FloatSum {
    const NAMES: &[&str] = &["sum", "error", "plus_infinite", "minus_infinite"];

    type Term = Float64Type;

    fn of(term: f64) -> Self {
        if term.is_finite() {
            return Self { sum: term, ..Self::default() };
        }
        let (plus_infinite, minus_infinite) = (term != f64::NEG_INFINITY, term != f64::INFINITY);
        Self { plus_infinite: plus_infinite.into(), minus_infinite: minus_infinite.into(), ..Self::default() }
    }

    fn add(&mut self, other: Self, sign: i64) {
        // Knuth's two-sum.
        let (a, b) = (self.sum, other.sum * sign as f64);
        self.sum = a + b;
        let rounded = self.sum - a;
        self.error += (a - (self.sum - rounded)) + (b - rounded) + other.error * sign as f64;
        self.plus_infinite += other.plus_infinite * sign;
        self.minus_infinite += other.minus_infinite * sign;
    }

    /// Terms that cancel leave a rounding error in `sum`, and nearly its opposite in `error`. A sum that
    /// has overflowed cannot recover, so it may as well start afresh.
    fn is_zero(self) -> bool {
        let is_cancelled = !self.sum.is_finite() || (self.sum + self.error).abs() <= 1e-9 * self.sum.abs();
        is_cancelled && self.plus_infinite == 0 && self.minus_infinite == 0
    }

    fn columns(sums: impl Iterator<Item = Self> + Clone, _: i8) -> Vec<ArrayRef> {
        vec![
            column::<Float64Type>(sums.clone().map(|sum| sum.sum)),
            column::<Float64Type>(sums.clone().map(|sum| sum.error)),
            column::<Int64Type>(sums.clone().map(|sum| sum.plus_infinite)),
            column::<Int64Type>(sums.map(|sum| sum.minus_infinite)),
        ]
    }

    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let [sums, errors] = [0, 1].map(|index| columns[index].as_primitive::<Float64Type>().values());
        let [plus, minus] = [2, 3].map(|index| columns[index].as_primitive::<Int64Type>().values());
        move |row| Self {
            sum: sums[row],
            error: errors[row],
            plus_infinite: plus[row],
            minus_infinite: minus[row],
        }
    }
}

/// The sums of the terms and of their squares. Twice a double's digits outlast the cancellation.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    terms: FloatSum,
    squares: FloatSum,
}

impl Moments {
    /// The sum of the squared distances of `count` terms from their mean.
    pub fn deviation(self, count: f64) -> f64 {
        let Self { terms, squares } = self;
        if !squares.value().is_finite() {
            return f64::NAN;
        }
        let mut scaled = FloatSum::product(count, squares.sum);
        scaled.add(FloatSum::product(count, squares.error), 1);
        scaled.add(FloatSum::product(terms.sum, terms.sum), -1);
        scaled.add(FloatSum::product(2.0 * terms.sum + terms.error, terms.error), -1);
        let deviation = scaled.value() / count;
        // What is left of equal terms is rounding noise.
        if deviation <= squares.value() * 1e-26 { 0.0 } else { deviation }
    }
}

impl Sum for Moments {
    const NAMES: &[&str] = &[
        "sum",
        "error",
        "plus_infinite",
        "minus_infinite",
        "squares",
        "squares_error",
        "squares_plus_infinite",
        "squares_minus_infinite",
    ];

    type Term = Float64Type;

    fn of(term: f64) -> Self {
        Self { terms: FloatSum::of(term), squares: FloatSum::product(term, term) }
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.terms.add(other.terms, sign);
        self.squares.add(other.squares, sign);
    }

    fn is_zero(self) -> bool {
        self.terms.is_zero() && self.squares.is_zero()
    }

    fn columns(sums: impl Iterator<Item = Self> + Clone, scale: i8) -> Vec<ArrayRef> {
        let terms = FloatSum::columns(sums.clone().map(|sum| sum.terms), scale);
        [terms, FloatSum::columns(sums.map(|sum| sum.squares), scale)].concat()
    }

    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self {
        let (terms, squares) = columns.split_at(FloatSum::NAMES.len());
        let (terms, squares) = (FloatSum::reader(terms), FloatSum::reader(squares));
        move |row| Self { terms: terms(row), squares: squares(row) }
    }
}
