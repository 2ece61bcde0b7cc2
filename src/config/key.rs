//! One row of the table, and the check of a value against it.

use super::ConfigError;

#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub range: Range,
    pub class: Class,
    /// An admin client may change it while the broker runs.
    pub dynamic: bool,
    /// Described only once it is set.
    pub hidden: bool,
    /// Missing it could lose or expose data, so a key that looks like a misspelling of it stops the start.
    pub vital: bool,
    /// For a topic key, the broker keys that supply its default, strongest first.
    pub synonyms: &'static [&'static str],
    /// What one of this key's units is worth in its topic key's unit.
    pub scale: i64,
}

/// Kafka's value types, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Range {
    Any,
    AtLeast(i64),
    Between(i64, i64),
    /// The same, or -1.
    BetweenOrUnset(i64, i64),
    /// For a list, this applies to each item.
    OneOf(&'static [&'static str]),
    /// `*`, or `partition:broker` items.
    Replicas,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    /// With what it does.
    Honoured(&'static str),
    /// With why it has no effect. It is still checked, stored and described.
    Ignored(&'static str),
    /// With what is missing. Only the default is accepted.
    Refused(&'static str),
}

impl Key {
    /// Checks a value, and spells it as Kafka describes it.
    pub fn accept(&self, value: &str) -> Result<String, ConfigError> {
        let normal =
            self.normalise(value).map_err(|reason| ConfigError::invalid(self.name, self.shown(value), reason))?;
        match self.class {
            Class::Refused(reason) if normal != self.default.unwrap_or("") => {
                Err(ConfigError::unsupported(self.name, self.shown(value), reason))
            }
            _ => Ok(normal),
        }
    }

    /// The value as a message may quote it.
    pub fn shown<'a>(&self, value: &'a str) -> &'a str {
        if self.kind == Kind::Password { "(hidden)" } else { value }
    }

    /// Spells a value that was accepted earlier.
    pub fn spell(&self, value: &str) -> String {
        self.normalise(value).unwrap_or_else(|_| value.into())
    }

    fn normalise(&self, value: &str) -> Result<String, String> {
        let value = value.trim();
        let normal = match self.kind {
            Kind::Boolean => match value.to_ascii_lowercase() {
                word if word == "true" || word == "false" => word,
                _ => return Err("expected true or false".into()),
            },
            Kind::Short => whole(value, i16::MAX.into())?,
            Kind::Int => whole(value, i32::MAX.into())?,
            Kind::Long => whole(value, i64::MAX)?,
            Kind::Double => match value.parse::<f64>() {
                Ok(number) if number.is_finite() => format!("{number:?}").replace('e', "E"),
                _ => return Err("expected a number such as 0.5".into()),
            },
            Kind::List if items(value).any(str::is_empty) => return Err("an item of the list is empty".into()),
            Kind::List => {
                let mut seen = std::collections::BTreeSet::new();
                // A directory that is there twice may be a typo for one that is missing, so the start refuses it.
                let keeps_repeats = matches!(self.name, "log.dirs" | "log.dir");
                items(value).filter(|item| seen.insert(*item) || keeps_repeats).collect::<Vec<_>>().join(",")
            }
            Kind::String | Kind::Class | Kind::Password => value.to_owned(),
        };
        let fits = match self.kind {
            Kind::List => items(&normal).all(|item| self.range.holds(item)),
            _ => self.range.holds(&normal),
        };
        if fits { Ok(normal) } else { Err(format!("expected {}", self.range)) }
    }
}

fn whole(value: &str, max: i64) -> Result<String, String> {
    match value.parse::<i128>() {
        Ok(number) if (-1 - i128::from(max)..=max.into()).contains(&number) => Ok(number.to_string()),
        Ok(_) => Err(format!("expected a number no larger than {max}")),
        Err(_) => Err("expected a whole number, with no unit or separators".into()),
    }
}

/// The trimmed items of a comma-separated list.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let empty = list.trim().is_empty();
    list.split(',').map(str::trim).filter(move |_| !empty)
}

impl Range {
    fn holds(self, value: &str) -> bool {
        // The table's bounds are small enough to be exact as floats, so this serves whole numbers too.
        let within = |min: i64, max: i64| value.parse().is_ok_and(|n: f64| (min as f64..=max as f64).contains(&n));
        match self {
            Self::Any => true,
            Self::AtLeast(min) => within(min, i64::MAX),
            Self::Between(min, max) => within(min, max),
            Self::BetweenOrUnset(min, max) => value == "-1" || within(min, max),
            Self::OneOf(words) => words.contains(&value),
            Self::Replicas => {
                let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
                value == "*" || value.split_once(':').is_some_and(|(left, right)| digits(left) && digits(right))
            }
        }
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Any => Ok(()),
            Self::AtLeast(min) => write!(f, "at least {min}"),
            Self::Between(min, max) => write!(f, "{min} to {max}"),
            Self::BetweenOrUnset(min, max) => write!(f, "{min} to {max}, or -1"),
            Self::OneOf(words) => f.write_str(&words.join(" or ")),
            Self::Replicas => f.write_str("* or a list of partition:broker"),
        }
    }
}
