//! Guesses the delimiter and the header of a CSV file for the `infer` command. Unlike `detect`, it has no
//! declared columns to compare the rows with.

use std::collections::BTreeSet;

use super::Csv;
use super::cell::Lexer;
use super::detect::DELIMITERS;
use super::scan::next_record;
use crate::format::InferredType;
use crate::message::DetectedLayout;

/// How many rows are looked at.
const SAMPLE_ROWS: usize = 100;

/// The guessed column names and options of a CSV file.
pub(crate) struct CsvLayout {
    pub names: Vec<String>,
    pub delimiter: String,
    /// The value of `csv.header` with which the file is read correctly.
    pub header: &'static str,
}

impl CsvLayout {
    /// Chooses the delimiter that gives the most rows of equal width and, on a tie, the most cells that are
    /// not text. The header is the first row at the top that holds only text.
    pub fn guess(text: &[u8], detected: &DetectedLayout) -> Self {
        let delimiters =
            detected.delimiter.as_deref().map_or(DELIMITERS.to_vec(), |announced| vec![announced]);
        let is_text =
            |cell: &String| [InferredType::Unknown, InferredType::TEXT].contains(&InferredType::cell(cell));
        let reading = |delimiter: &str| {
            let rows = rows(text, delimiter);
            let count = |width: usize| rows.iter().filter(|row| row.len() == width).count();
            let (count, width) =
                rows.iter().map(|row| (count(row.len()), row.len())).max().unwrap_or_default();
            let values = rows.iter().flatten().filter(|cell| !is_text(cell)).count();
            ((width > 1).then_some((count, values, width)), width, delimiter.to_owned(), rows)
        };
        let best = delimiters.into_iter().rev().map(reading).max_by_key(|(score, ..)| *score);
        let (_, width, delimiter, mut rows) = best.unwrap_or_default();
        rows.retain(|row| row.len() == width);
        let used =
            |row: &Vec<String>| row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let width = rows.iter().map(used).max().unwrap_or(0);

        let is_title = |row: &[String]| row.last().is_some_and(String::is_empty);
        let above = rows.iter().map(|row| &row[..width]).take(8).skip_while(|row| is_title(row));
        let mut texts = above.take_while(|row| row.iter().all(is_text));
        // The column of row numbers that some programs add has no name.
        let found = texts.find(|row| row.iter().skip(1).all(|cell| !cell.is_empty()));
        let mut taken = BTreeSet::new();
        let name = |index: usize| {
            let given = found.map(|row| row[index].clone()).filter(|name| !name.is_empty());
            let mut name = given.unwrap_or_else(|| format!("column_{}", index + 1));
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", index + 1);
            }
            name
        };
        let names: Vec<String> = (0..width).map(name).collect();
        let header = found.map_or("none", |row| if names == row { "auto" } else { "skip" });
        Self { names, delimiter, header }
    }
}

fn rows(text: &[u8], delimiter: &str) -> Vec<Vec<String>> {
    let lexer = Lexer::new(Csv { delimiter: delimiter.to_owned(), trim_spaces: true, ..Csv::default() });
    let (mut rows, mut at) = (Vec::new(), 0);
    while at < text.len() && rows.len() < SAMPLE_ROWS {
        let cells = lexer.cells(text, at).map(|(cells, _)| cells);
        rows.extend(cells.filter(|cells| cells.iter().any(|cell| !cell.is_empty())));
        at = next_record(&lexer.csv, text, at);
    }
    rows
}
