//! Colours. The hues are Okabe and Ito's, for colour-blind readers, and no meaning rests on hue
//! alone: layers differ in lightness and order, and markers in shape.

use itertools::Itertools;
use strum::{Display, EnumIter, IntoEnumIterator};

#[derive(Clone, Copy, Default)]
pub enum Theme {
    #[default]
    Light,
    Dark,
}

#[derive(Clone, Copy, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Color {
    #[strum(serialize = "paper")]
    Background,
    Text,
    Muted,
    Axis,
    Grid,
    #[strum(serialize = "wash")]
    AreaFill,
    New,
    Carried,
    Reopened,
    Blocker,
    Major,
    Minor,
    Pass,
    Rise,
    Escalated,
    Blue,
    Amber,
}

impl Color {
    /// For curves that share a chart.
    pub const SERIES: [Self; 6] =
        [Self::Blue, Self::Amber, Self::Escalated, Self::Text, Self::Rise, Self::New];
    /// Their names in the light theme, for a key that cannot show them.
    pub const SERIES_NAMES: [&str; 6] = ["Blue", "Amber", "Purple", "Black", "Red", "Light blue"];

    pub fn to_rgb(self, theme: Theme) -> [u8; 3] {
        #[expect(clippy::unreadable_literal, reason = "colours are read in pairs of digits")]
        let (light, dark): (u32, u32) = match self {
            Self::Background => (0xffffff, 0x0d1117),
            Self::Text => (0x1b2330, 0xe9eef5),
            Self::Muted => (0x5f6b7a, 0x96a1b0),
            Self::Axis => (0xb4bdc9, 0x4a5462),
            Self::Grid => (0xebeef2, 0x1f2630),
            Self::AreaFill => (0xe6f2fb, 0x12283b),
            Self::New => (0x62b5e8, 0x3f9bd6),
            Self::Carried => (0xd3dae3, 0x3a4452),
            Self::Reopened => (0xf0ae2c, 0xe6a72e),
            Self::Blocker => (0x155a94, 0xa8d8f7),
            Self::Major => (0x54a5dc, 0x3f90cc),
            Self::Minor => (0xb7dcf5, 0x21507a),
            Self::Pass => (0x00805e, 0x35cc9c),
            Self::Rise => (0xcc5200, 0xff8a47),
            Self::Escalated => (0xb0508a, 0xe396c2),
            Self::Blue => (0x0072b2, 0x7cc4f2),
            Self::Amber => (0xd99000, 0xf0b840),
        };
        let [_, rgb @ ..] = match theme {
            Theme::Light => light.to_be_bytes(),
            Theme::Dark => dark.to_be_bytes(),
        };
        rgb
    }

    pub fn to_hex(self, theme: Theme) -> String {
        format!("#{:02x}", self.to_rgb(theme).iter().format(""))
    }
}

/// Every colour as a CSS variable.
pub fn format_css_variables(theme: Theme) -> String {
    Color::iter().map(|color| format!("--{color}:{};", color.to_hex(theme))).join("")
}
