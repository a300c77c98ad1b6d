//! What a format or a function may choose in how values are spelt.

/// The default is that of Flink's `json` format.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextStyle {
    /// `100.00`, rather than `1E+2`.
    pub plain_decimals: bool,
    /// A `T` between date and time, rather than a space.
    pub iso_timestamps: bool,
    /// Orders the keys of JSON objects, for rows and for maps.
    pub sort_keys: bool,
    /// Leaves a row's NULL fields out of its JSON object.
    pub omit_nulls: bool,
    pub null_key: NullKey,
}

/// What becomes of a map's entry whose key is NULL.
#[derive(Clone, Debug, Default)]
pub(crate) enum NullKey {
    #[default]
    Fail,
    Drop,
    Literal(String),
}
