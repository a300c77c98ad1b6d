//! Matches a table's columns by name to the fields of data that names its own, such as Avro or Parquet.

use super::ColumnPresence;
use crate::types::Field;

fn differ_only_in_case(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// The index among `found` of the field that fills the column `name`, which is one of `columns`.
///
/// That is the field of the same name or, failing that, the one that differs only in letter case. A
/// field that is another column's by its exact name does not count, and nothing is guessed between
/// several fields, or between several columns.
pub(crate) fn matching_field(
    name: &str,
    columns: &[impl AsRef<str>],
    found: &[impl AsRef<str>],
) -> Option<usize> {
    let exact = |name: &str| found.iter().position(|field| field.as_ref() == name);
    exact(name).or_else(|| {
        let is_free = |field: &str| columns.iter().all(|column| column.as_ref() != field);
        let mut near = (0..found.len())
            .filter(|&at| differ_only_in_case(found[at].as_ref(), name) && is_free(found[at].as_ref()));
        let is_rival =
            |other: &str| other != name && differ_only_in_case(other, name) && exact(other).is_none();
        near.next()
            .filter(|_| near.next().is_none() && !columns.iter().any(|column| is_rival(column.as_ref())))
    })
}

impl AsRef<str> for Field {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl ColumnPresence {
    /// Describes one column in data that has the fields `found`. `column` is the column's whole path, and
    /// `name` its own name.
    pub fn among(column: String, name: &str, seen: bool, found: &[impl AsRef<str>]) -> Self {
        let near = || found.iter().map(AsRef::as_ref).find(|field| differ_only_in_case(field, name));
        Self { column, seen, near: if seen { None } else { near().map(str::to_owned) } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_is_ignored_only_where_that_leaves_one_answer() {
        for (columns, found, expected) in [
            ("orderId", "x orderid", Some(1)),
            ("Größe", "GRÖßE", Some(0)),
            ("id", "ID id", Some(1)),
            ("id", "ID Id", None),
            ("id Id", "ID Id", Some(0)),
            ("ID id", "id", None),
            ("ID Id", "id", None),
            ("id", "idx", None),
        ] {
            let columns: Vec<_> = columns.split(' ').collect();
            assert_eq!(
                matching_field(columns[0], &columns, &Vec::from_iter(found.split(' '))),
                expected,
                "{found}"
            );
        }
    }
}
