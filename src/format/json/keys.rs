//! Which field each of an object's keys stands for.
//!
//! Records from one writer have the same keys in the same order, with the same spacing. So all that
//! lay between two values in the last object is remembered, and one comparison takes the place of
//! reading a comma, a key and a colon, and of looking the key up.

use hashbrown::HashMap;

use crate::error::Result;
use crate::format::column::ColumnBuilder;
use crate::format::decoder::ParserInput;
use crate::format::simd::{ByteWindow, WIDTH};
use crate::message::ColumnPresence;
use crate::types::{Field, Kind};

/// How many of an object's members are predicted.
const MAX_GAPS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum NextKey {
    Field(u32),
    /// A member that no column wants.
    Other,
    End,
}

/// The bytes from an object's start or a value's end to the next value or the object's end.
#[derive(Clone, Copy)]
struct KeyGap {
    bytes: ByteWindow,
    /// The mask of the bytes that lie beyond the gap.
    beyond: u32,
    len: u32,
    next: NextKey,
}

#[derive(Default)]
pub(super) struct KeyMatcher {
    fields: HashMap<Box<[u8]>, u32>,
    gaps: Vec<Option<KeyGap>>,
    key: Vec<u8>,
    /// The fields that no batch has had yet.
    unmet: Vec<UnseenFields>,
}

struct UnseenFields {
    field: usize,
    name: String,
    /// A key that differs from its name only in letter case.
    near: Option<String>,
}

impl UnseenFields {
    fn compare(&mut self, key: &[u8]) {
        if self.near.is_none()
            && key.len() == self.name.len()
            && (key.eq_ignore_ascii_case(self.name.as_bytes())
                || (!key.is_ascii()
                    && str::from_utf8(key).is_ok_and(|key| key.to_lowercase() == self.name.to_lowercase())))
        {
            self.near = Some(String::from_utf8_lossy(key).into_owned());
        }
    }
}

impl KeyMatcher {
    pub fn new(fields: &[Field]) -> Self {
        Self {
            fields: fields.iter().map(|field| field.name.as_bytes().into()).zip(0..).collect(),
            unmet: (fields.iter().enumerate())
                .map(|(field, Field { name, .. })| UnseenFields { field, name: name.clone(), near: None })
                .collect(),
            ..Self::default()
        }
    }

    /// Reads the gap at `at`, which comes after `members` members of its object.
    #[inline(always)]
    pub fn next(&mut self, input: ParserInput, at: usize, members: usize) -> Result<(NextKey, usize)> {
        match self.gaps.get(members) {
            Some(Some(gap)) if ByteWindow::new(input.text, at).same(gap.bytes) | gap.beyond == u32::MAX => {
                Ok((gap.next, at + gap.len as usize))
            }
            _ => self.learn(input, at, members),
        }
    }

    #[inline(never)]
    fn learn(&mut self, input: ParserInput, start: usize, members: usize) -> Result<(NextKey, usize)> {
        let (next, end) = match input.step(start, members == 0, b'}')? {
            (true, at) => {
                self.key.clear();
                let end = input.key(at, Some(&mut self.key))?;
                let field = self.fields.get(&self.key[..]);
                if field.is_none() {
                    self.unmet.iter_mut().for_each(|unmet| unmet.compare(&self.key));
                }
                (field.map_or(NextKey::Other, |&field| NextKey::Field(field)), end)
            }
            (false, end) => (NextKey::End, end),
        };
        if members < MAX_GAPS {
            let len = end - start;
            // A newline is space only in a message, and a gap must mean the same wherever it is met.
            let fits = len <= WIDTH && !(input.is_message && input.text[start..end].contains(&b'\n'));
            self.gaps.resize(self.gaps.len().max(members + 1), None);
            self.gaps[members] = fits.then(|| KeyGap {
                bytes: ByteWindow::new(input.text, start),
                beyond: u32::MAX.unbounded_shl(len as u32),
                len: len as u32,
                next,
            });
        }
        Ok((next, end))
    }
}

/// The keys of a column's objects, and of the objects within them.
#[derive(Default)]
pub(super) struct ObjectLayout {
    pub keys: KeyMatcher,
    /// One for each field of a row; one for an array's elements or a map's values.
    pub children: Vec<ObjectLayout>,
}

impl ObjectLayout {
    fn new(kind: &Kind) -> Self {
        match kind {
            Kind::Row(fields) => Self::row(fields),
            Kind::Array(inner) | Kind::Map(_, inner) | Kind::Multiset(inner) => {
                Self { keys: KeyMatcher::default(), children: vec![Self::new(&inner.kind)] }
            }
            _ => Self::default(),
        }
    }

    pub fn row(fields: &[Field]) -> Self {
        Self {
            keys: KeyMatcher::new(fields),
            children: fields.iter().map(|field| Self::new(&field.ty.kind)).collect(),
        }
    }

    /// Tells of the fields that had not been met, wherever `column` has an object that could hold them.
    pub fn column_presences(&mut self, column: &ColumnBuilder, out: &mut Vec<ColumnPresence>) {
        let objects = column.len() - column.null_count();
        if objects == 0 {
            return;
        }
        self.keys.unmet.retain(|UnseenFields { field, near, .. }| {
            let field = &column.children[*field];
            let seen = field.absent_count() < objects;
            out.push(ColumnPresence { column: field.name.clone(), seen, near: near.clone() });
            !seen
        });
        // A map's keys have no shape.
        for (shape, child) in self.children.iter_mut().rev().zip(column.children.iter().rev()) {
            shape.column_presences(child, out);
        }
    }
}
