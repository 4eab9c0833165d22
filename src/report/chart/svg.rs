//! Wraps the drawn chart as an SVG file, an element of a page, or a PNG. Labels stay text.

use anyhow::{Context, Result};
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{Font, FontData, FontKey, FontResolver, Options, Resolvers, Tree};
use strum::IntoEnumIterator;

use super::canvas::{self, UNITS_PER_PIXEL};
use super::palette::Color;
use super::{ChartOptions, Series, Size, layout};

const WEB_FONTS: [(u16, &[u8]); 2] = [
    (400, include_bytes!("fonts/Inter-Regular.woff2")),
    (600, include_bytes!("fonts/Inter-SemiBold.woff2")),
];
/// A PNG has this many pixels to each CSS pixel.
const PIXEL_RATIO: u16 = 2;

#[derive(Template)]
#[template(path = "chart.svg")]
struct Svg {
    width: f32,
    height: f32,
    /// How many times larger than its layout it is shown.
    zoom: f32,
    /// The alternative text.
    description: String,
    /// False inside a page, which has the font itself.
    is_standalone: bool,
    elements: String,
}

impl Svg {
    fn draw(all: &[Series<'_>], options: ChartOptions) -> Self {
        let (width, height) = layout::get_dimensions(options.size);
        let mut curves = all.iter().map(|series| {
            let curve = series.ledger.curve().iter().join(", ");
            format!("{}: {curve}; {}", series.format_title(), series.format_verdict())
        });
        Self {
            width,
            height,
            zoom: if options.size == Size::Slide { 2.0 } else { 1.0 },
            description: format!("Blocking findings per round. {}.", curves.join(". ")),
            is_standalone: true,
            elements: canvas::draw_elements((width, height), options.theme, |canvas| {
                layout::draw_chart(canvas, all, options);
            }),
        }
    }
}

/// The fonts of a PNG, which cover more scripts. A font's key says whether it is bold.
struct RasterFonts;

impl FontResolver for RasterFonts {
    fn select_font(&self, font: &Font) -> Option<FontKey> {
        Some(FontKey((font.weight() > 400).into()))
    }

    fn select_fallback(&self, _: char, _: &Font, _: &[FontKey]) -> Option<FontKey> {
        None
    }

    fn load(&self, FontKey(is_bold): FontKey) -> Option<FontData> {
        let font: &[u8] = match is_bold {
            0 => include_bytes!("fonts/Inter-Regular.otf"),
            _ => include_bytes!("fonts/Inter-SemiBold.otf"),
        };
        Some(FontData::new(font, 0))
    }
}

/// An SVG file that embeds its font.
pub fn render_svg(all: &[Series<'_>], options: ChartOptions) -> Result<String> {
    Ok(Svg::draw(all, options).render()? + "\n")
}

/// An `<svg>` element for a page that has the font, and a CSS variable for each colour.
pub fn render_element(all: &[Series<'_>], size: Size) -> Result<String> {
    let options = ChartOptions { size, ..ChartOptions::default() };
    let svg = Svg { is_standalone: false, ..Svg::draw(all, options) }.render()?;
    Ok(Color::iter().fold(svg, |svg, color| {
        svg.replace(
            &format!("=\"{}\"", color.to_hex(options.theme).to_uppercase()),
            &format!("=\"var(--{color})\""),
        )
    }))
}

pub fn render_png(all: &[Series<'_>], options: ChartOptions) -> Result<Vec<u8>> {
    let resolvers = Resolvers { font: &RasterFonts, ..Resolvers::default() };
    let svg = Svg { zoom: f32::from(PIXEL_RATIO), ..Svg::draw(all, options) };
    let tree = Tree::from_str(&svg.render()?, &Options::default(), &resolvers)?;
    let size = tree.size().to_int_size();
    let mut image = Pixmap::new(size.width(), size.height()).context("the chart has no area")?;
    resvg::render(&tree, Transform::identity(), &mut image.as_mut());
    encode_png(&image)
}

/// `image` is opaque, so its premultiplied pixels need no conversion. `Pixmap::encode_png` takes
/// longer than all of the drawing.
fn encode_png(image: &Pixmap) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, image.width(), image.height());
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    encoder.set_filter(png::Filter::Up);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(image.data())?;
    writer.finish()?;
    Ok(bytes)
}

/// The CSS that declares the font.
pub fn format_font_faces() -> String {
    let format_face = |(weight, font)| {
        let url = format!("data:font/woff2;base64,{}", BASE64_STANDARD.encode(font));
        format!("@font-face{{font-family:Inter;font-weight:{weight};src:url({url})}}")
    };
    WEB_FONTS.map(format_face).concat()
}
