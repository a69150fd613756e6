//! A plan as a picture: for each kernel the grid of cores, the shards and halos, and the memory map.

use std::fmt::Write;
use std::ops::Range;

use super::{Report, Share};

const WIDTH: f64 = 1080.0;
/// The height of one kernel's part of the picture.
const BAND: f64 = 440.0;
/// The top and the height of the panels within a band.
const TOP: f64 = 100.0;
const PANEL: f64 = 300.0;
const IDLE: &str = "#eceff1";
const BUFFER_COLOURS: [&str; 9] =
    ["#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#edc948", "#76b7b2", "#e15759", "#9c755f", "#ff9da7"];

/// An SVG document for the `kernels` of a plan for the chip of this `name`.
pub fn svg(name: &str, kernels: &[&Report]) -> String {
    let mut canvas = Canvas { text: String::new(), top: 0.0 };
    for (number, kernel) in kernels.iter().enumerate() {
        canvas.top = number as f64 * BAND;
        canvas.label([20.0, 30.0], 17, "start", &format!("Kernel {number} on {name}: {}", kernel.summary()));
        canvas.label([20.0, 52.0], 13, "start", &format!("Estimated time: {}", kernel.estimate));
        canvas.cores(kernel);
        canvas.shards(kernel);
        canvas.memory(kernel);
    }
    let height = kernels.len().max(1) as f64 * BAND;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif">
<rect width="{WIDTH}" height="{height}" fill="white"/>
{}</svg>
"#,
        canvas.text
    )
}

/// The colour of a core. Neighbours differ in hue, along a row and down a column.
fn colour(core: usize, is_pale: bool) -> String {
    let (middle, swing) = if is_pale { (220.0, 28.0) } else { (165.0, 70.0) };
    let channel = |phase: f64| (middle + swing * (core as f64 * 100.0 + phase).to_radians().cos()) as u8;
    format!("#{:02x}{:02x}{:02x}", channel(0.0), channel(120.0), channel(240.0))
}

/// Where `part` of `whole` lies along a side that starts at `start` and has this `length`: its start and length.
fn scaled(part: &Range<usize>, whole: usize, start: f64, length: f64) -> [f64; 2] {
    [start + part.start as f64 / whole as f64 * length, part.len() as f64 / whole as f64 * length]
}

struct Canvas {
    text: String,
    /// The top of the current band.
    top: f64,
}

impl Canvas {
    fn rectangle(&mut self, [x, width]: [f64; 2], [y, height]: [f64; 2], fill: &str) {
        let y = y + self.top;
        _ = writeln!(
            self.text,
            r#"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{fill}"/>"#
        );
    }

    fn label(&mut self, [x, y]: [f64; 2], size: usize, anchor: &str, text: &str) {
        let (y, text) = (y + self.top, text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
        _ = writeln!(
            self.text,
            r#"<text x="{x:.1}" y="{y:.1}" font-size="{size}" text-anchor="{anchor}">{text}</text>"#
        );
    }

    fn heading(&mut self, x: f64, text: &str, caption: &str) {
        self.label([x, TOP - 12.0], 13, "start", text);
        self.label([x, TOP + PANEL + 18.0], 11, "start", caption);
    }

    fn cores(&mut self, kernel: &Report) {
        let [rows, columns] = kernel.chip;
        self.heading(20.0, "Cores", &format!("{} of {rows} x {columns} in use", kernel.shares.len()));
        let side = PANEL / rows.max(columns) as f64;
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            let (x, y) = (20.0 + column as f64 * side, TOP + row as f64 * side);
            let core = kernel.shares.iter().position(|share| share.core == [row, column]);
            self.rectangle([x, side * 0.92], [y, side * 0.92], &core.map_or(IDLE.into(), |core| colour(core, false)));
            if let Some(core) = core.filter(|_| side > 20.0) {
                self.label([x + side * 0.46, y + side * 0.46 + 4.0], 10, "middle", &core.to_string());
            }
        }
    }

    /// Draws the part of a table that the first slice covers, with its rows downwards.
    fn shards(&mut self, kernel: &Report) {
        let end = |of: fn(&Share) -> usize| kernel.shares.iter().map(of).max().unwrap_or(1).max(1);
        let (rows, columns) = (end(|share| share.rows.end), end(|share| share.columns.end));
        let (x, width) = if kernel.source_rows.is_some() { (600.0, 130.0) } else { (350.0, 380.0) };
        let title = if kernel.source_rows.is_some() { "Output shards" } else { "First tile of each core" };
        self.heading(x, title, &format!("{rows} x {columns} of {} x {}", kernel.table[0], kernel.table[1]));
        self.rectangle([x, width], [TOP, PANEL], IDLE);
        for (core, share) in kernel.shares.iter().enumerate() {
            self.rectangle(
                scaled(&share.columns, columns, x, width),
                scaled(&share.rows, rows, TOP, PANEL),
                &colour(core, false),
            );
        }

        let Some(all) = kernel.source_rows else { return };
        let sources = end(|share| share.sources.as_ref().map_or(0, |rows| rows.end));
        self.heading(350.0, "Input shards", &format!("{sources} x {columns} of {all} x {}", kernel.table[1]));
        self.heading(486.0, "Halos (pale)", "");
        self.rectangle([350.0, 130.0], [TOP, PANEL], IDLE);
        let [down, across, _] = kernel.grid;
        for (core, share) in kernel.shares.iter().enumerate() {
            let (Some(loaded), Some(halo)) = (&share.sources, &share.halo) else { continue };
            let loaded = scaled(loaded, sources, TOP, PANEL);
            self.rectangle(scaled(&share.columns, columns, 350.0, 130.0), loaded, &colour(core, false));
            // Halos overlap, so each has a lane, and shows within it what the core holds already.
            if core % across == 0 {
                let (lanes, row) = (down.min(16), core / across);
                let [x, width] = scaled(&(row % lanes..row % lanes + 1), lanes, 486.0, 96.0);
                let halo = scaled(halo, sources, TOP, PANEL);
                self.rectangle([x, width * 0.85], halo, &colour(core, true));
                let top = halo[0].max(loaded[0]);
                let height = (halo[0] + halo[1]).min(loaded[0] + loaded[1]) - top;
                self.rectangle([x, width * 0.85], [top, height.max(0.0)], &colour(core, false));
            }
        }
    }

    fn memory(&mut self, kernel: &Report) {
        let (x, limit) = (770.0, kernel.memory_limit);
        self.heading(x, "Memory of each core", &format!("{} of {limit} bytes", kernel.memory_bytes));
        self.rectangle([x, 56.0], [TOP, PANEL], IDLE);
        let spacing = (PANEL / kernel.memory.len() as f64).min(22.0);
        for (number, buffer) in kernel.memory.iter().enumerate() {
            let fill = BUFFER_COLOURS[number % BUFFER_COLOURS.len()];
            let [top, height] = scaled(&(buffer.start..buffer.start + buffer.bytes), limit, TOP, PANEL);
            self.rectangle([x, 56.0], [top, height.max(0.75)], fill);
            let y = TOP + number as f64 * spacing;
            self.rectangle([x + 68.0, 11.0], [y, 11.0], fill);
            self.label([x + 86.0, y + 10.0], 12, "start", &buffer.name);
            self.label([WIDTH - 24.0, y + 10.0], 12, "end", &format!("{} bytes", buffer.bytes));
        }
    }
}
