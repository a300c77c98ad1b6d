//! Parses the words that stand for true and false.

/// Reads `true`, `t`, `yes`, `y` or `1`, or one of their opposites, in any letter case.
#[inline]
pub(crate) fn parse_boolean(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    let truth = among(["true", "t", "yes", "y", "1"]);
    (truth || among(["false", "f", "no", "n", "0"])).then_some(truth)
}
