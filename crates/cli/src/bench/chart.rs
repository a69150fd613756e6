//! Draws measurements under their rooflines.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;

use super::record::{Measurement, Record};

const SIZE: (u32, u32) = (880, 560);
const FONT: &str = "sans-serif";
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// Operations for each byte, and GFLOP/s. A copy has no arithmetic, so it is drawn as if it had a little.
fn point(measured: &Measurement) -> (f64, f64) {
    let intensity = (measured.operations as f64 / measured.bytes.max(1) as f64).max(0.01);
    (intensity, intensity * measured.gb_per_second.max(1e-6))
}

/// Where memory stops being the limit.
fn ridge(measured: &Measurement) -> (f64, f64) {
    (measured.limit_gflop_per_second / measured.limit_gb_per_second, measured.limit_gflop_per_second)
}

/// Whole powers of ten round `values`, with some room to spare.
fn decades(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (least, greatest) =
        values.fold((f64::MAX, f64::MIN), |(least, greatest), it| (least.min(it), greatest.max(it)));
    10f64.powf((least / 2.0).log10().floor())..10f64.powf((greatest * 2.0).log10().ceil())
}

/// An SVG with a point for each measurement, and in the same colour the limits that were measured for it.
pub fn roofline(record: &Record) -> Result<String> {
    let points = || record.results.iter().flat_map(|measured| [point(measured), ridge(measured)]);
    let (across, up) = (decades(points().map(|it| it.0)), decades(points().map(|it| it.1)));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(format!("Roofline of {} on {} threads", record.target, record.threads), (FONT, 22))
            .margin(20)
            .x_label_area_size(50)
            .y_label_area_size(70)
            .build_cartesian_2d(across.clone().log_scale(), up.clone().log_scale())?;
        let label = |value: &f64| (*value as f32).to_string();
        (chart.configure_mesh().x_desc("operations per byte").y_desc("GFLOP/s").label_style((FONT, 16)))
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .light_line_style(BLACK.mix(0.05))
            .draw()?;
        for (measured, &colour) in record.results.iter().zip(COLOURS.iter().cycle()) {
            let (bandwidth, peak) = (measured.limit_gb_per_second, measured.limit_gflop_per_second);
            let start = across.start.max(up.start / bandwidth);
            let roof = [(start, start * bandwidth), ridge(measured), (across.end, peak)];
            chart.draw_series(LineSeries::new(roof, colour.stroke_width(2)))?;
            let share = 100.0 * measured.share_of_limit;
            chart
                .draw_series([Circle::new(point(measured), 6, colour.filled())])?
                .label(format!(
                    "{}: {share:.0}% of the limit ({bandwidth:.0} GB/s, {peak:.0} GFLOP/s)",
                    measured.function
                ))
                .legend(move |(x, y)| Circle::new((x + 10, y), 5, colour.filled()));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font((FONT, 16)).background_style(WHITE).draw()?;
        area.present()?;
    }
    Ok(svg)
}
