//! Draws the few SVG shapes that charts are made of, in one style. Text is escaped on its way in.

use svg::node::element::{Line, Polyline, Rectangle, Text};
use svg::{Document, Node};

use super::text::printable;

pub const INK: &str = "#1f2328";
pub const MUTED: &str = "#656d76";
pub const GRID: &str = "#e1e4e8";
/// Okabe and Ito's colours, which stay distinct with colour blindness.
pub const PALETTE: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000",
];

/// Pixels from the left and from the top.
pub type Point = (f64, f64);

/// Which part of a text lies at its position.
#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

pub struct Canvas(Document);

impl Canvas {
    /// A white sheet with a title.
    pub fn new(width: f64, height: f64, title: &str) -> Self {
        let document = Document::new()
            .set("viewBox", (0.0, 0.0, width, height))
            .set("width", width)
            .set("height", height)
            .set("font-family", "sans-serif")
            .set("font-size", 12);
        let mut canvas = Self(document);
        canvas.rectangle((0.0, 0.0), (width, height), "#ffffff");
        let title = text((20.0, 30.0), INK, title).set("font-size", 16);
        canvas.0.append(title.set("font-weight", "bold"));
        canvas
    }

    pub fn heading(&mut self, at: Point, content: &str) {
        self.0
            .append(text(at, INK, content).set("font-weight", "bold"));
    }

    /// One line, centred vertically on `at`.
    pub fn text(&mut self, at: Point, anchor: Anchor, colour: &str, content: &str) {
        let anchor = match anchor {
            Anchor::Start => "start",
            Anchor::Middle => "middle",
            Anchor::End => "end",
        };
        let text = text((at.0, at.1 + 4.0), colour, content);
        self.0.append(text.set("text-anchor", anchor));
    }

    pub fn rectangle(&mut self, corner: Point, (width, height): (f64, f64), colour: &str) {
        let placed = Rectangle::new().set("x", corner.0).set("y", corner.1);
        let sized = placed.set("width", round(width)).set("height", height);
        self.0.append(sized.set("fill", colour));
    }

    pub fn rule(&mut self, from: Point, to: Point, colour: &str) {
        let start = Line::new()
            .set("x1", round(from.0))
            .set("y1", round(from.1));
        let line = start.set("x2", round(to.0)).set("y2", round(to.1));
        self.0.append(line.set("stroke", colour));
    }

    /// The line of the `index`th series. Once the colours run out, dashes tell series apart.
    pub fn series(&mut self, index: usize, points: impl IntoIterator<Item = Point>) {
        let points = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}"));
        let mut line = Polyline::new()
            .set("points", Vec::from_iter(points).join(" "))
            .set("fill", "none")
            .set("stroke", PALETTE[index % PALETTE.len()])
            .set("stroke-width", 2)
            .set("stroke-linejoin", "round");
        if index >= PALETTE.len() {
            line.assign("stroke-dasharray", 3 * (index / PALETTE.len()));
        }
        self.0.append(line);
    }

    pub fn finish(self) -> String {
        format!("{}\n", self.0)
    }
}

fn text((x, y): Point, colour: &str, content: &str) -> Text {
    let text = Text::new(printable(content)).set("fill", colour);
    text.set("x", round(x)).set("y", round(y))
}

fn round(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
