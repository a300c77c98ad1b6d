//! The choices that a format or a function can make about how values are written as text.

/// How values are written as text. The default is the style of Flink's `json` format.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextStyle {
    /// Whether a decimal is written as `100.00` rather than `1E+2`.
    pub plain_decimals: bool,
    /// Whether a `T` rather than a space separates the date from the time.
    pub iso_timestamps: bool,
    /// Whether the keys of JSON objects are sorted, for rows and for maps.
    pub sort_keys: bool,
    /// Whether a row's NULL fields are left out of its JSON object.
    pub omit_nulls: bool,
    pub null_key: NullKey,
}

/// What the JSON writer does with a map entry whose key is NULL.
#[derive(Clone, Debug, Default)]
pub(crate) enum NullKey {
    #[default]
    Fail,
    Drop,
    Literal(String),
}
