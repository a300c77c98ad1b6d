//! Converts between dates of the proleptic Gregorian calendar and days since 1970-01-01.
//!
//! The arithmetic takes each year to start in March, which puts the leap day last. The calendar repeats every
//! 400 years, and such a period is called an era.

const DAYS_PER_ERA: i64 = 146_097;
/// The number of days from 0000-03-01 to 1970-01-01.
const EPOCH: i64 = 719_468;

pub(crate) fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Returns the days since 1970-01-01 of a date. `month` is from 1 to 12. A day past the end of the month runs
/// on into the next month.
#[inline]
pub(crate) fn days_from_civil(year: i32, month: u32, day: u32) -> i64 {
    let (year, month) =
        if month > 2 { (i64::from(year), month - 3) } else { (i64::from(year) - 1, month + 9) };
    let (era, year) = (year.div_euclid(400), year.rem_euclid(400) as u32);
    let start_of_month = year * 365 + year / 4 - year / 100 + (153 * month + 2) / 5;
    era * DAYS_PER_ERA + i64::from(start_of_month) + i64::from(day) - 1 - EPOCH
}

/// Returns the year, month and day for a count of days since 1970-01-01. It works for any day that a date or
/// a timestamp can fall on.
#[inline]
pub(crate) fn civil_from_days(days: i64) -> (i32, u32, u32) {
    let days = days.saturating_add(EPOCH);
    let (era, day) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA) as u32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    let (year, month) = if month < 10 { (year, month + 3) } else { (year + 1, month - 9) };
    ((era * 400 + i64::from(year)) as i32, month, day)
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn agrees_with_chrono() {
        for days in (-1_000_000..3_000_000).step_by(97) {
            let date = NaiveDate::from_epoch_days(days).unwrap();
            let (year, month, day) = (date.year(), date.month(), date.day());
            assert_eq!(civil_from_days(days.into()), (year, month, day));
            assert_eq!(days_from_civil(year, month, day), i64::from(days));
            assert_eq!(days_in_month(year, month), u32::from(date.num_days_in_month()));
        }
    }
}
