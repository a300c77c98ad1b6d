//! Running sums of integers, decimals and floats. A term can be subtracted again, which retractions and
//! sliding windows need, and the result depends as little as possible on the order of the terms.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, Decimal256Array, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};

/// The running sum of one group, from which the accumulators in `total.rs` compute `SUM`, `AVG` and
/// variances.
///
/// Sums can be added to and subtracted from each other, so one method serves for rows, retractions and
/// partial results. Writing a sum to Arrow columns and reading it back keeps its value.
pub(super) trait Sum: Copy + Default + Send + 'static {
    /// The names of the columns that store a sum. They are part of the checkpoint format.
    const NAMES: &[&str];

    type Term: ArrowPrimitiveType;

    /// Returns the sum of a single term.
    fn of(term: <Self::Term as ArrowPrimitiveType>::Native) -> Self;

    /// Adds `other` if `sign` is 1, and subtracts it if `sign` is -1.
    fn add(&mut self, other: Self, sign: i64);

    /// Whether the terms have cancelled each other out.
    fn is_zero(self) -> bool;

    /// Writes sums as the columns in `NAMES`. `scale` is the scale of the terms, if they are decimals.
    fn columns(sums: impl Iterator<Item = Self> + Clone, scale: i8) -> Vec<ArrayRef>;

    /// Returns a function that reads the sum in one row of such columns.
    fn reader(columns: &[ArrayRef]) -> impl Fn(usize) -> Self;
}

fn column<T: ArrowPrimitiveType>(values: impl Iterator<Item = T::Native>) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_iter_values(values))
}

/// An integer sum wraps around on overflow, as it does in Flink.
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

/// Sums the high and the low 64 bits of the terms separately, so that only the final result can overflow, and
/// no intermediate one.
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

/// A compensated sum, which tracks its rounding error. Adding a huge term and retracting it again therefore
/// does not wipe out the small terms.
#[derive(Clone, Copy, Default)]
pub(super) struct FloatSum {
    sum: f64,
    error: f64,
    /// The numbers of infinite terms, which are kept out of the sum so that they can be retracted. A NaN
    /// counts as one of each sign, since those two add up to NaN.
    plus_infinite: i64,
    minus_infinite: i64,
}

impl FloatSum {
    /// Returns the exact product of two numbers, unless it overflows.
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

    /// Terms that cancel leave a rounding error in `sum`, and nearly its opposite in `error`. A sum that has
    /// overflowed cannot recover, so it also counts as zero and starts afresh.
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

/// The sum of the terms and the sum of their squares, from which a variance follows. That takes the
/// difference of two nearly equal numbers, but compensated sums have twice a double's digits, so enough
/// remain.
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
        // If all terms are equal, what remains is only rounding noise.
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
