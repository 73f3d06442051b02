//! Formats numbers and untrusted text for people.

/// Escapes whatever a terminal would act on or XML would reject, so that text stays text.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        let sets_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        c.is_control() || sets_direction || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// A number with its thousands grouped: `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A count and its noun: `1 channel`, `1,000 channels`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", grouped(count as u64))
}

/// A number with a metric suffix: `2.35M`.
pub fn quantity(value: f64) -> String {
    scaled(value, &["", "k", "M", "G"])
}

/// A time with its unit: `1.25 ms`.
pub fn time(microseconds: f64) -> String {
    scaled(microseconds, &[" µs", " ms", " s"])
}

/// CPU use in percent of one core: `85%`.
pub fn cpu(cores: f64) -> String {
    format!("{:.0}%", cores * 100.0)
}

/// Three significant digits, in the largest unit that leaves a whole part.
fn scaled(value: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value >= 999.5 && !larger.is_empty() => scaled(value / 1e3, larger),
        _ => {
            let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
            format!("{value:.decimals$}{}", units[0])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_units() {
        let written = [0.5, 9.996, 999.4, 999.6, 2_345_678.0].map(quantity);
        assert_eq!(written, ["0.50", "10.0", "999", "1.00k", "2.35M"]);
        assert_eq!(time(7.2e9), "7200 s");
        assert_eq!(grouped(1_002_030), "1,002,030");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\r\n'"), r"é\u{1b}[2J\r\n'");
    }
}
