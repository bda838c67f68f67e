//! Weekly periods in which a cluster may, or may not, be changed.

use std::collections::BTreeMap;

use fleetpost_api::placement::{Window, WindowType};
use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::labels;
use crate::text::clip;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closed {
    Until(Timestamp),
    /// The windows leave no opening in a whole year.
    Forever,
}

/// Nothing if a cluster with these labels may be changed now.
pub fn closed_until(
    windows: &[Window],
    labels: &BTreeMap<String, String>,
    now: Timestamp,
) -> Result<Option<Closed>, String> {
    let mut periods = windows.iter().map(Weekly::read).collect::<Result<Vec<_>, _>>()?;
    periods.retain(|weekly| weekly.window.cluster_selector.as_ref().is_none_or(|only| labels::matches(only, labels)));
    // Windows in different zones may leave a gap only in summer, so an empty week does not settle it.
    for days in [0, 8, 372] {
        if let Some(opening) = first_opening(&periods, now, days).map_err(|error| error.to_string())? {
            return Ok((opening > now).then_some(Closed::Until(opening)));
        }
    }
    Ok(Some(Closed::Forever))
}

pub fn validate(window: &Window) -> Result<(), String> {
    Weekly::read(window).map(drop)
}

fn first_opening(periods: &[Weekly], now: Timestamp, days: i64) -> Result<Option<Timestamp>, jiff::Error> {
    let horizon = now.checked_add(SignedDuration::from_hours(24 * days))?;
    // How the number of running Allow and Deny periods changes at each moment from now on.
    let mut changes = BTreeMap::from([(now, [0, 0])]);
    for weekly in periods {
        let slot = usize::from(weekly.window.type_ == WindowType::Deny);
        let last = weekly.zone.to_datetime(horizon).date().tomorrow()?;
        let first = weekly.zone.to_datetime(now).date().yesterday()?;
        for date in first.series(1.day()).take_while(|date| *date <= last).filter(|date| weekly.starts_on(*date)) {
            let end_date = if weekly.end > weekly.start { date } else { date.tomorrow()? };
            changes.entry(weekly.moment(date, weekly.start)?.max(now)).or_default()[slot] += 1;
            changes.entry(weekly.moment(end_date, weekly.end)?.max(now)).or_default()[slot] -= 1;
        }
    }
    let needs_allow = periods.iter().any(|weekly| weekly.window.type_ == WindowType::Allow);
    let (mut allowing, mut denying) = (0, 0);
    let opening = changes.range(..=horizon).find(|(_, [allow, deny])| {
        allowing += allow;
        denying += deny;
        denying == 0 && (allowing > 0 || !needs_allow)
    });
    Ok(opening.map(|(moment, _)| *moment))
}

struct Weekly<'a> {
    window: &'a Window,
    zone: TimeZone,
    start: Time,
    end: Time,
}

impl<'a> Weekly<'a> {
    fn read(window: &'a Window) -> Result<Self, String> {
        window.cluster_selector.iter().try_for_each(labels::validate)?;
        let time = |text: &str| text.parse().map_err(|_| format!("{:?} is not a time such as 22:30", clip(text, 64)));
        let zone = match window.time_zone.as_deref() {
            None | Some("") => TimeZone::UTC,
            Some(name) => TimeZone::get(name)
                .ok()
                .filter(|zone| !zone.is_unknown())
                .ok_or_else(|| format!("{:?} is not an IANA time zone such as Europe/Berlin", clip(name, 64)))?,
        };
        Ok(Self { window, zone, start: time(&window.start)?, end: time(&window.end)? })
    }

    fn starts_on(&self, date: Date) -> bool {
        let days = &self.window.days;
        days.is_empty() || days.iter().any(|day| *day as i8 == date.weekday().to_monday_zero_offset())
    }

    /// When the local clock first reaches or passes this time.
    fn moment(&self, date: Date, time: Time) -> Result<Timestamp, jiff::Error> {
        let local = self.zone.to_ambiguous_timestamp(date.to_datetime(time));
        let earlier = local.earlier()?;
        let skipped = matches!(local.offset(), AmbiguousOffset::Gap { .. });
        let jump = skipped.then(|| self.zone.following(earlier).next()).flatten();
        Ok(jump.map_or(earlier, |jump| jump.timestamp()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// "open", "never", or the minute in UTC at which it opens.
    fn opening(windows: &Value, now: &str) -> String {
        let windows: Vec<Window> = serde_json::from_value(windows.clone()).unwrap();
        let labels = [("env".to_owned(), "prod".to_owned())].into();
        match closed_until(&windows, &labels, format!("{now}Z").parse().unwrap()) {
            Ok(None) => "open".into(),
            Ok(Some(Closed::Forever)) => "never".into(),
            Ok(Some(Closed::Until(moment))) => moment.strftime("%Y-%m-%dT%H:%M").to_string(),
            Err(message) => message,
        }
    }

    #[test]
    fn a_period_runs_across_midnight_and_deny_wins() {
        let windows = json!([
            {"days": ["Friday"], "start": "22:00", "end": "04:00"},
            {"type": "Deny", "start": "23:30", "end": "00:30"},
            {"type": "Deny", "start": "00:30", "end": "01:00"},
            {"type": "Deny", "start": "00:00", "end": "00:00", "clusterSelector": {"matchLabels": {"env": "dev"}}},
        ]);
        // 2 January 2026 is a Friday.
        let cases = [
            ("2026-01-02T21:59", "2026-01-02T22:00"),
            ("2026-01-02T22:00", "open"),
            ("2026-01-02T23:30", "2026-01-03T01:00"),
            ("2026-01-03T03:59", "open"),
            ("2026-01-03T04:00", "2026-01-09T22:00"),
        ];
        for (now, expected) in cases {
            assert_eq!(opening(&windows, now), expected, "at {now}");
        }
        assert_eq!(opening(&json!([]), "2026-01-02T00:00"), "open");
    }

    #[test]
    fn periods_follow_the_local_clock_through_daylight_saving() {
        let berlin =
            |type_, start, end| json!([{"type": type_, "start": start, "end": end, "timeZone": "Europe/Berlin"}]);
        // Clocks jump at 01:00 UTC: from 02:00 to 03:00 on 29 March, and from 03:00 to 02:00 on 25 October.
        let cases = [
            (berlin("Allow", "09:00", "17:00"), "2026-03-28T16:00", "2026-03-29T07:00"),
            (berlin("Allow", "02:30", "03:15"), "2026-03-29T00:59", "2026-03-29T01:00"),
            (berlin("Allow", "02:10", "02:50"), "2026-03-29T00:59", "2026-03-30T00:10"),
            (berlin("Deny", "22:00", "02:30"), "2026-03-28T23:00", "2026-03-29T01:00"),
            (berlin("Deny", "22:00", "06:00"), "2026-10-24T20:00", "2026-10-25T05:00"),
            (berlin("Allow", "02:30", "04:00"), "2026-10-25T01:15", "open"),
            (berlin("Deny", "02:30", "02:30"), "2026-10-25T01:15", "never"),
        ];
        for (windows, now, expected) in cases {
            assert_eq!(opening(&windows, now), expected, "{windows} at {now}");
        }
    }

    #[test]
    fn an_opening_months_away_is_found() {
        let windows = json!([
            {"start": "09:00", "end": "10:00", "timeZone": "Europe/London"},
            {"type": "Deny", "start": "09:00", "end": "10:00"},
        ]);
        assert_eq!(opening(&windows, "2026-01-02T00:00"), "2026-03-29T08:00");
    }

    #[test]
    fn a_malformed_window_is_an_error() {
        let window = json!([{"start": "09:00", "end": "10:00", "timeZone": "Mars/Olympus"}]);
        assert!(opening(&window, "2026-01-02T09:30").contains("Mars/Olympus"));
    }
}
