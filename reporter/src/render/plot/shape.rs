//! What a figure is made of, in pixels from its top left corner.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Area {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Area {
    pub fn around(Point { x, y }: Point, half_width: f32, half_height: f32) -> Self {
        Self { left: x - half_width, top: y - half_height, right: x + half_width, bottom: y + half_height }
    }

    pub fn width(&self) -> f32 {
        self.right - self.left
    }

    pub fn height(&self) -> f32 {
        self.bottom - self.top
    }

    /// Allows for rounding at the edge.
    pub fn contains(&self, point: Point) -> bool {
        (self.left - 0.5..=self.right + 0.5).contains(&point.x)
            && (self.top - 0.5..=self.bottom + 0.5).contains(&point.y)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.left < other.right
            && other.left < self.right
            && self.top < other.bottom
            && other.top < self.bottom
    }

    pub fn corners(&self) -> [Point; 4] {
        let Self { left, top, right, bottom } = *self;
        [(left, top), (right, top), (right, bottom), (left, bottom)].map(|(x, y)| Point { x, y })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colour {
    pub rgb: u32,
    pub alpha: u8,
}

impl Colour {
    pub const INK: Self = Self::hex(0x1f2933);
    pub const GREY: Self = Self::hex(0x66707a);
    pub const GRID: Self = Self::hex(0xe3e7eb);
    /// From Okabe and Ito's and Paul Tol's palettes, which colour-blind readers can tell apart.
    pub const PALETTE: [u32; 10] =
        [0x0072b2, 0xe69f00, 0x009e73, 0xd55e00, 0xcc79a7, 0x56b4e9, 0x332288, 0x999933, 0x882255, 0x555555];

    pub const fn hex(rgb: u32) -> Self {
        Self { rgb, alpha: u8::MAX }
    }

    /// The colour of the nth series. After ten they repeat.
    pub const fn series(index: usize) -> Self {
        Self::hex(Self::PALETTE[index % Self::PALETTE.len()])
    }

    pub fn with_opacity(self, opacity: f32) -> Self {
        Self { alpha: (opacity * 255.0) as u8, ..self }
    }

    /// Mixes in white (a `share` above 0) or black (below 0).
    pub fn lightened(self, share: f32) -> Self {
        let target = if share > 0.0 { 255.0 } else { 0.0 };
        let mix = |part: u8| (f32::from(part) + (target - f32::from(part)) * share.abs()) as u8;
        Self { rgb: u32::from_be_bytes(self.rgb.to_be_bytes().map(mix)) & 0xff_ffff, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pen {
    pub colour: Colour,
    pub width: f32,
    pub is_dashed: bool,
}

impl Pen {
    pub(super) const DASH: [f32; 2] = [10.0, 6.0];

    pub const fn solid(colour: Colour) -> Self {
        Self { colour, width: 3.0, is_dashed: false }
    }

    pub const fn dashed(colour: Colour) -> Self {
        Self { is_dashed: true, ..Self::solid(colour) }
    }

    pub const fn thin(colour: Colour) -> Self {
        Self { width: 1.0, ..Self::solid(colour) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Circle,
    Square,
    Triangle,
    Diamond,
}

impl Marker {
    /// The corners lie so that all markers look about as large as a circle of this radius.
    pub(super) fn shape(self, at: Point, radius: f32, colour: Colour) -> Shape {
        let corners: &[(f32, f32)] = match self {
            Self::Circle => return Shape::Dots(vec![at], radius, colour),
            Self::Square => &[(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
            Self::Triangle => &[(0.0, -1.3), (1.2, 0.8), (-1.2, 0.8)],
            Self::Diamond => &[(0.0, -1.25), (1.25, 0.0), (0.0, 1.25), (-1.25, 0.0)],
        };
        let place = |(x, y): &(f32, f32)| Point { x: at.x + x * radius, y: at.y + y * radius };
        Shape::Polygon(corners.iter().map(place).collect(), colour)
    }
}

/// Which part of a text lies on its point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

pub(super) struct Label {
    pub at: Point,
    pub text: String,
    pub size: f32,
    pub anchor: Anchor,
    pub colour: Colour,
    /// Reads from bottom to top.
    pub is_upright: bool,
}

impl Label {
    /// How far below `at` the baseline lies.
    pub fn drop(&self) -> f32 {
        self.size * 0.35
    }
}

pub(super) enum Shape {
    Line(Vec<Point>, Pen),
    Polygon(Vec<Point>, Colour),
    /// Centres and their radius.
    Dots(Vec<Point>, f32, Colour),
    Text(Label),
    /// Unseen: what a page says while the pointer is there.
    Tip(Area, String),
}
