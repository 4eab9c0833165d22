//! Points, rectangles and text measurement, in CSS pixels from the top left.

use super::palette::Color;
use crate::report::terminal;

pub type Point = (f32, f32);

#[derive(Clone, Copy)]
pub struct Rect {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

#[derive(Clone, Copy)]
pub struct Font {
    pub size: f32,
    pub is_bold: bool,
    pub color: Color,
}

#[expect(clippy::cast_precision_loss, reason = "a pixel is coarser than the loss")]
pub fn to_f32(count: usize) -> f32 {
    count as f32
}

impl Rect {
    pub fn from_center((x, y): Point, width: f32, height: f32) -> Self {
        let (left, top) = (x - width / 2.0, y - height / 2.0);
        Self { left, top, right: left + width, bottom: top + height }
    }

    pub fn width(self) -> f32 {
        self.right - self.left
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }
}

impl Font {
    pub const SMALL: Self = Self::regular(12.0, Color::Muted);

    pub const fn regular(size: f32, color: Color) -> Self {
        Self { size, is_bold: false, color }
    }

    pub const fn bold(size: f32, color: Color) -> Self {
        Self { size, is_bold: true, color }
    }

    /// An upper bound on the width of `text`, close enough that laying out an SVG needs no font.
    pub fn measure_width(self, text: &str) -> f32 {
        let ems = text.chars().map(|character| match character {
            'i' | 'j' | 'l' | 'I' | ' ' | '!' | ',' | '.' | ':' | ';' | '\'' | '·' => 0.28,
            'f' | 'r' | 't' | '(' | ')' | '/' => 0.38,
            'm' | 'w' | '%' => 0.88,
            'M' | 'W' | '@' => 0.96,
            'a'..='z' | '-' | '_' => 0.6,
            '0'..='9' | '$' => 0.64,
            ..='\u{7f}' => 0.75,
            ..='\u{1fff}' => 0.96,
            _ => 1.25,
        });
        ems.sum::<f32>() * self.size * if self.is_bold { 1.05 } else { 1.0 }
    }

    /// Untrusted `text` on one line, elided in the middle if it is wider than `max_width`.
    pub fn elide_text(self, text: &str, max_width: f32) -> String {
        let text = terminal::sanitize_line(text);
        if self.measure_width(&text) <= max_width {
            return text;
        }
        let count_fitting_bytes = |characters: &mut dyn Iterator<Item = char>| {
            let mut remaining = (max_width - self.measure_width("…")) / 2.0;
            let kept = characters.take_while(|character| {
                remaining -= self.measure_width(character.encode_utf8(&mut [0; 4]));
                remaining >= 0.0
            });
            kept.map(char::len_utf8).sum::<usize>()
        };
        let head = count_fitting_bytes(&mut text.chars());
        let tail = count_fitting_bytes(&mut text.chars().rev());
        format!("{}…{}", &text[..head], &text[text.len() - tail..])
    }
}
