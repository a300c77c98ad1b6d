//! `RAND`, `RAND_INTEGER` and `UUID`. They are volatile, so they are never folded into constants. With a
//! seed, the first two use Java's generator.

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::function::call::{Builtin, CallBuilder};
use crate::function::expr::Expr;
use crate::function::output::AppendText;
use crate::types::Kind;

pub(super) const ALL: &[Builtin] = &[
    ("RAND", |c| match seeded(&c) {
        _ if c.args.is_empty() => c.volatile().returns(Kind::Double, rows!(|| rand::random::<f64>())),
        draw => c.volatile().returns(Kind::Double, rows!(|seed: i64| draw.with(seed, JavaRandom::double))),
    }),
    ("RAND_INTEGER", integer),
    ("UUID", |c| {
        c.volatile().returns(
            Kind::Char(36),
            rows!(|; out| {
                let [a, b, c, d]: [u16; 4] = rand::random();
                let (version, variant) = (0x4000 | b >> 4, 0x8000 | c >> 2);
                let [first, last]: [u32; 2] = rand::random();
                write!(out, "{first:08x}-{a:04x}-{version:04x}-{variant:04x}-{d:04x}{last:08x}")
            }),
        )
    }),
];

fn integer(c: CallBuilder) -> Result<Expr> {
    let positive = |bound: i64| match i32::try_from(bound) {
        Ok(1..) => Ok(bound),
        _ => Err(Error::failed(format!("the bound {bound} is not a positive INT"))),
    };
    let draw = seeded(&c);
    let kernel = match c.args.len() {
        1 => rows!(try |bound: i64| Ok(rand::random_range(0..positive(bound)?))),
        _ => {
            rows!(try |seed: i64, bound: i64| {
                positive(bound).map(|bound| draw.with(seed, |random| random.below(bound)))
            })
        }
    };
    c.volatile().returns(Kind::Int, kernel)
}

/// The generator of a call with a seed. A literal seed starts one sequence that all rows share. A seed from a
/// column starts a new sequence for each row.
struct Seeded(Option<Mutex<JavaRandom>>);

fn seeded(c: &CallBuilder) -> Seeded {
    Seeded(c.args.first().and_then(Expr::as_i64).map(|seed| Mutex::new(JavaRandom::new(seed))))
}

impl Seeded {
    fn with<T>(&self, seed: i64, draw: impl FnOnce(&mut JavaRandom) -> T) -> T {
        match &self.0 {
            Some(sequence) => draw(&mut sequence.lock()),
            None => draw(&mut JavaRandom::new(seed)),
        }
    }
}

/// The generator that `java.util.Random` specifies, so that a seed gives Flink's numbers.
struct JavaRandom(i64);

impl JavaRandom {
    const MULTIPLIER: i64 = 0x5_DEEC_E66D;

    fn new(seed: i64) -> Self {
        Self(seed ^ Self::MULTIPLIER)
    }

    fn bits(&mut self, count: u32) -> i64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        self.0 >> (48 - count)
    }

    fn double(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1u64 << 53) as f64
    }

    fn below(&mut self, bound: i64) -> i64 {
        loop {
            match self.bits(31) {
                bits if bound.count_ones() == 1 => return (bits * bound) >> 31,
                bits if bits - bits % bound + bound <= 1 << 31 => return bits % bound,
                _ => (),
            }
        }
    }
}
