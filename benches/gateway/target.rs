//! A target, and whether a row's results meet it.

use crate::contender::{Api, Variant, Who};
use crate::report::{figure, is_release_build};
use crate::sample::Measure;
use crate::trial::Line;

/// What a target's bound multiplies.
#[derive(Clone, Copy)]
pub enum Base {
    /// The best peer through the same API.
    Peer,
    /// The best peer through any API.
    AnyPeer,
    Floor,
    /// Postern through the same API without idempotency keys. The target is for its calls with them.
    Unkeyed,
    /// Nothing: the bound is in the measure's own unit.
    Absolute,
}

/// Postern's `measure` through `api` must be better than `bound` times the base.
#[derive(Clone, Copy)]
pub struct Target {
    pub api: Api,
    pub measure: Measure,
    pub bound: f64,
    pub base: Base,
}

pub struct Verdict {
    pub api: Api,
    pub wanted: String,
    pub measured: String,
    /// `None` if a figure to compare with is missing.
    pub met: Option<bool>,
    /// The lines that it rests on, by their index, if the target lies within the spread of their runs.
    pub too_close: Vec<usize>,
}

impl Target {
    pub fn judge(&self, lines: &[Line]) -> Verdict {
        let more = self.measure.more_is_better();
        let base = match self.base {
            Base::Peer => "× best peer on its protocol",
            Base::AnyPeer => "× best peer",
            Base::Floor => "× floor",
            Base::Unkeyed => "× without keys",
            Base::Absolute => "",
        };
        let wanted = format!("{} {} {}{base}", self.measure.name(), if more { ">" } else { "<" }, figure(self.bound));
        let verdict = |measured, met, too_close| Verdict { api: self.api, wanted, measured, met, too_close };

        let variant = if matches!(self.base, Base::Unkeyed) { Variant::Keyed } else { Variant::Plain };
        let is_own = |line: &Line| line.who == Who::Postern && line.api == self.api && line.variant == variant;
        let Some(own) = self.best(lines, is_own) else {
            return verdict("failed".into(), Some(false), Vec::new());
        };
        let rival = self.best(lines, |line| self.is_rival(line));
        let (value, (least, most), measured) = match (self.base, &rival) {
            (Base::Absolute, _) => (own.median, own.bounds, figure(own.median)),
            (_, Some(rival)) => {
                let ratio = own.median / rival.median;
                let bounds = (own.bounds.0 / rival.bounds.1, own.bounds.1 / rival.bounds.0);
                (ratio, bounds, format!("{ratio:.2}× {}", lines[rival.line].name()))
            }
            (_, None) => return verdict("nothing to compare with".into(), None, Vec::new()),
        };
        let met = if more { value > self.bound } else { value < self.bound };
        // The rival that has no figures may be the best one.
        if let Some(line) = lines.iter().find(|line| met && self.is_rival(line) && line.failure.is_some()) {
            return verdict(format!("{measured}, but {} failed", line.name()), None, Vec::new());
        }
        if met && matches!(self.base, Base::Floor) && !is_release_build() {
            return verdict(format!("{measured}, which is not a release build"), None, Vec::new());
        }
        let close = (least..=most).contains(&self.bound);
        verdict(measured, Some(met), [own].iter().chain(&rival).map(|it| it.line).filter(|_| close).collect())
    }

    fn is_rival(&self, line: &Line) -> bool {
        match self.base {
            Base::Peer => line.who.is_peer() && line.api == self.api,
            Base::AnyPeer => line.who.is_peer(),
            Base::Floor => line.who == Who::Floor,
            Base::Unkeyed => line.who == Who::Postern && line.api == self.api && line.variant == Variant::Plain,
            Base::Absolute => false,
        }
    }

    fn best(&self, lines: &[Line], among: impl Fn(&Line) -> bool) -> Option<Figure> {
        let sign = if self.measure.more_is_better() { 1.0 } else { -1.0 };
        let figures = lines.iter().enumerate().filter(|(_, line)| among(line)).filter_map(|(index, line)| {
            Some(Figure { line: index, median: line.median(self.measure)?, bounds: line.bounds(self.measure)? })
        });
        figures.max_by(|one, other| (sign * one.median).total_cmp(&(sign * other.median)))
    }
}

struct Figure {
    line: usize,
    median: f64,
    bounds: (f64, f64),
}
