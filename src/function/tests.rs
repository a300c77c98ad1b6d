//! Tests what the conformance cases cannot check: failures, short-circuiting, sliced arrays and the user's
//! functions.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Int32Type, Int64Type, i256};
use datafusion_common::ScalarValue::Decimal128;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::message::Batch;
use crate::types::{Field, Kind};

fn functions() -> FunctionRegistry {
    FunctionRegistry::new(Zone::UTC)
}

fn call<const N: usize>(name: &str, args: [Expr; N]) -> Expr {
    functions().call(name, args.into()).unwrap()
}

fn column(index: usize, kind: Kind) -> Expr {
    Expr::column(index, kind.nullable())
}

fn ints(values: &[Option<i32>]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

/// The values, spelt and joined by bars.
fn run(expr: &Expr, columns: &[ArrayRef]) -> Result<String> {
    let batch = Batch::new(columns.to_vec(), columns.first().map_or(1, |column| column.len()));
    let result = Evaluator::new(std::slice::from_ref(expr))?.evaluate(&batch)?.remove(0);
    assert_eq!((result.data_type(), result.len()), (&expr.ty.arrow(), batch.len));
    let text = cast_to_string(&result, &expr.ty.kind, Zone::UTC)?;
    Ok(text.iter().map(|text| text.unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
}

#[test]
fn a_guard_keeps_a_row_from_failing() {
    let (x, input) = (column(0, Kind::Int), [ints(&[Some(0), Some(5), None, Some(20)])]);
    let quotient = call("/", [10.into(), x.clone()]);
    let (zero, big) = (call("=", [x.clone(), 0.into()]), call(">", [quotient.clone(), 1.into()]));
    assert_eq!(run(&quotient, &input).unwrap_err().to_string(), "division by zero");
    for (expr, expected) in [
        (call("AND", [call("NOT", [zero.clone()]), big.clone()]), "FALSE|TRUE|NULL|FALSE"),
        (call("OR", [zero.clone(), big]), "TRUE|TRUE|NULL|FALSE"),
        (call("IF", [zero, 7.into(), quotient]), "7|2|NULL|0"),
    ] {
        assert_eq!(run(&expr, &input).unwrap(), expected);
    }
    let failing = call("COALESCE", [x.clone(), call("/", [1.into(), 0.into()])]);
    assert_eq!(run(&failing, &[ints(&[Some(1)])]).unwrap(), "1");
    assert!(failing.can_fail() && !call("MOD", [x, 3.into()]).can_fail());
}

#[test]
fn the_long_forms_of_an_offset_show_its_seconds() {
    let args = vec![call("TO_TIMESTAMP_LTZ", [0.into(), 0.into()]), "XXXXX xxxx O ZZZZ XXX Z".into()];
    let text = FunctionRegistry::new(Zone::Fixed(-2_670_000)).call("DATE_FORMAT", args).unwrap();
    assert_eq!(run(&text, &[]).unwrap(), "-00:44:30 -004430 GMT-0:44:30 GMT-00:44:30 -00:44 -0044");
}

#[test]
fn a_costly_argument_sees_only_the_rows_that_are_still_open() {
    let (x, input) = (column(0, Kind::Int), [ints(&[Some(0), Some(5), None, Some(0), Some(20)])]);
    let seen = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = seen.clone();
    let kernel = rows!(|x: Option<i64>| {
        log.lock().push(x);
        x == Some(5)
    });
    let is_five = CallBuilder::new("IS_FIVE", vec![x.clone()], Zone::UTC)
        .returns_unchecked(Kind::Boolean, kernel.costly());
    let either = call("OR", [call("=", [x, 0.into()]), call("IS TRUE", [is_five.unwrap()])]);
    assert_eq!(run(&either, &input).unwrap(), "TRUE|TRUE|NULL|TRUE|FALSE");
    assert_eq!(*seen.lock(), [Some(5), None, Some(20)]);

    let text = column(0, Kind::STRING);
    assert!(call("REGEXP_EXTRACT", [text.clone(), "a(.)".into()]).is_costly());
    assert!(!call("LOWER", [text]).is_costly());
}

#[test]
fn a_cast_ignores_what_a_slice_leaves_out() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend([Some([Some("bad")]), Some([Some("2")]), None]);
    let lists: ArrayRef = Arc::new(lists.finish());
    let of = |kind: Kind| Kind::Array(kind.nullable().into());
    let (value, to) = (column(0, of(Kind::STRING)), of(Kind::Int).nullable());
    assert_eq!(
        run(&functions().cast(value.clone(), &to).unwrap(), &[lists.slice(1, 2)]).unwrap(),
        "[2]|NULL"
    );
    assert_eq!(run(&functions().written_cast(value, &to, true).unwrap(), &[lists]).unwrap(), "NULL|[2]|NULL");
}

#[test]
fn a_piece_of_wide_results_is_small() {
    let (n, wide) = (column(0, Kind::Int), Expr::string(&"x".repeat(100_000)));
    let text = call("REPEAT", ["x".repeat(1000).as_str().into(), n.clone()]);
    let (is_set, unset) = (call(">", [n.clone(), 0.into()]), column(1, Kind::STRING));
    let to = |kind: Kind| kind.nullable();
    let exprs = [
        wide.clone(),
        text.clone(),
        call("ARRAY", [wide.clone()]),
        call("ARRAY", [wide.clone(), unset.clone()]),
        call("ARRAY", std::array::from_fn::<_, 100, _>(|_| column(2, Kind::STRING))),
        call("ROW", [wide.clone(), n.clone()]),
        call("MAP", [n.clone(), text.clone()]),
        call("ITEM", [call("MAP", [100.into(), wide.clone()]), n.clone()]),
        call("IF", [is_set, wide.clone(), unset.clone()]),
        call("COALESCE", [unset, wide.clone()]),
        call("CONCAT", [wide, column(2, Kind::STRING)]),
        functions().cast(n.clone(), &to(Kind::Char(100_000))).unwrap(),
        functions()
            .written_cast(call("ARRAY", [n]), &to(Kind::Array(to(Kind::Char(100_000)).into())), true)
            .unwrap(),
    ];
    // Each result has 100 kB, so the whole batch would have more than 2 GB.
    let rows = 22_000;
    let texts = Arc::new(StringArray::from(vec!["x".repeat(1000); rows]));
    let batch =
        Batch::new(vec![ints(&vec![Some(100); rows]), new_null_array(texts.data_type(), rows), texts], rows);
    for expr in &exprs {
        let (columns, end) =
            Evaluator::new(std::slice::from_ref(expr)).unwrap().evaluate_piece(&batch, 0).unwrap();
        let bytes = bytes_of_rows(&columns, 0..end);
        assert!(end > 10 && (end * 100_000..17 << 20).contains(&bytes), "{}: {end} rows", expr.ty);
    }
}

#[test]
fn wide_intermediate_results_do_not_change_the_values() {
    let (n, unit) = (column(0, Kind::Int), "x".repeat(1 << 20));
    let text = call("REPEAT", [unit.as_str().into(), n]);
    let input = [ints(&[Some(0), Some(9), None, Some(20), Some(0), Some(9)])];
    let starts = call("STARTSWITH", [text, "x".into()]);
    assert_eq!(run(&starts, &input).unwrap(), "FALSE|TRUE|NULL|TRUE|FALSE|TRUE");
}

#[test]
fn mistakes_are_named() {
    let refusal = |name, args: Vec<Expr>| functions().call(name, args).unwrap_err().to_string();
    assert_eq!(refusal("uper", vec![]), "unknown function 'uper'; did you mean 'UPPER'?");
    assert_eq!(
        refusal("repeat", vec![1.into()]),
        "cannot apply 'REPEAT' to (INT); it takes (string, integer)"
    );
    let huge = call("REPEAT", ["ab".into(), i32::MAX.into()]);
    assert_eq!(run(&huge, &[]).unwrap_err().to_string(), "REPEAT: the result would be larger than 64 MB");
}

#[test]
fn an_expression_is_displayed_as_sql() {
    let sum = call("+", [column(0, Kind::BigInt), call("*", [2.into(), 3.into()])]);
    let test = Expr::conjunction(vec![
        call(">", [sum, 1.into()]),
        call("LIKE", [column(1, Kind::STRING), "a%".into()]),
    ]);
    let fields = [Field::new("n", Kind::BigInt.nullable()), Field::new("s", Kind::STRING.nullable())];
    assert_eq!(test.display(&fields).to_string(), "((n + 6) > 1) AND (s LIKE 'a%')");
}

#[test]
fn a_users_function_gets_cast_arguments_and_is_checked() {
    let mut functions = functions();
    let mut apply = |body: ScalarBody| {
        let (result, body) = (Kind::BigInt.nullable(), UserBody::Scalar(body));
        let params = Some(vec![result.clone()]);
        functions.register("twice", UserFunction { params, result, is_volatile: false, body });
        assert!(functions.call("TWICE", vec!["1".into()]).is_err());
        let expr = functions.call("Twice", vec![column(0, Kind::Int)]).unwrap();
        run(&expr, &[ints(&[Some(2), None])]).unwrap_or_else(|error| error.to_string())
    };
    let twice = |args: &[ArrayRef]| args[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n * 2);
    assert_eq!(apply(Arc::new(move |args, _, _| Ok(Arc::new(twice(args))))), "4|NULL");
    assert_eq!(
        apply(Arc::new(|args, _, _| Ok(args[0].slice(0, 1)))),
        "TWICE: the function returned 1 values for 2 rows"
    );
    assert_eq!(
        apply(Arc::new(|_, _, _| Ok(ints(&[None, None])))),
        "TWICE: the function returned Int32, but BIGINT is held as Int64"
    );
}

/// Three rows of each type, with its extremes and a NULL.
fn samples() -> Vec<(Kind, ArrayRef)> {
    let longs = || Int64Array::from(vec![Some(i64::MIN), Some(i64::MAX), None]);
    let words = || Int32Array::from(vec![Some(i32::MIN), Some(i32::MAX), None]);
    let most = 10i128.pow(38) - 1;
    let lists = [Some(vec![Some(1), None]), Some(vec![]), None];
    let columns: [(Kind, ArrayRef); _] = [
        (Kind::Null, Arc::new(NullArray::new(3))),
        (Kind::Boolean, Arc::new(BooleanArray::from(vec![Some(true), Some(false), None]))),
        (Kind::Int, ints(&[Some(-1), Some(2), None])),
        (Kind::BigInt, Arc::new(longs())),
        (Kind::Double, Arc::new(Float64Array::from(vec![Some(f64::NAN), Some(f64::MIN), None]))),
        (Kind::Decimal(38, 9), Arc::new(Decimal128Array::from(vec![Some(most), Some(-most), None]))),
        (Kind::STRING, Arc::new(StringArray::from(vec![Some("é\\[%'"), Some(""), None]))),
        (Kind::Date, Arc::new(words())),
        (Kind::TimestampLtz(3), Arc::new(longs())),
        (Kind::Timestamp(9), Arc::new(longs())),
        (Kind::Months, Arc::new(words())),
        (Kind::Millis, Arc::new(longs())),
        (
            Kind::Array(Kind::Int.nullable().into()),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        ),
    ];
    let retype = |(kind, column): (Kind, ArrayRef)| {
        let data = column.to_data().into_builder().data_type(kind.clone().nullable().arrow());
        (kind, make_array(data.build().unwrap()))
    };
    columns.into_iter().map(retype).collect()
}

#[test]
fn no_call_panics_or_breaks_an_invariant() {
    let (kinds, columns): (Vec<Kind>, Vec<ArrayRef>) = samples().into_iter().unzip();
    let mut values: Vec<Expr> =
        kinds.iter().enumerate().map(|(index, kind)| column(index, kind.clone())).collect();
    values.extend(["MONTH".into(), "HOUR".into()]);
    let mut lists = vec![Vec::new()];
    for index in 0..1 + values.len() + values.len().pow(2) {
        let longer: Vec<_> =
            values.iter().map(|value| [&lists[index][..], std::slice::from_ref(value)].concat()).collect();
        lists.extend(longer);
    }
    let functions = FunctionRegistry::new(Zone::Named(chrono_tz::America::New_York));
    let check = |expr: Expr| {
        let error = run(&expr, &columns).err().filter(|error| error.kind() == crate::ErrorKind::Internal);
        assert!(error.is_none(), "{}: {error:?}", expr.display(&[]));
    };
    for (name, bind) in builtin::all() {
        lists
            .iter()
            .filter_map(|args| bind(CallBuilder::new(name, args.clone(), functions.zone)).ok())
            .take(300)
            .for_each(check);
    }
    for (value, kind) in values.iter().flat_map(|value| kinds.iter().map(move |kind| (value, kind))) {
        functions.cast(value.clone(), &kind.clone().nullable()).into_iter().for_each(check);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_decimal_quotient_is_the_nearest(
        a in -10i128.pow(30)..10i128.pow(30), b in 1..10i128.pow(12), s1 in 0..=30u8, s2 in 0..=12u8
    ) {
        let literal = |n, p, s: u8| Expr::literal(Decimal128(Some(n), p, s as i8), Kind::Decimal(p, s));
        let quotient = call("/", [literal(a, 31, s1), literal(b, 13, s2)]);
        if let ExprNode::Literal(Decimal128(Some(digits), _, scale)) = quotient.node {
            let exact = i256::from_i128(a) * i256::from_i128(10).wrapping_pow((scale as u8 + s2 - s1).into());
            let error = (exact - i256::from_i128(digits) * i256::from_i128(b)).wrapping_abs();
            prop_assert!(error + error <= i256::from_i128(b));
        }
    }
}
