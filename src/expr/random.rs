//! Random text that matches a regular expression.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::{Error, World, re2};

/// Where `*`, `+` and `{n,}` stop, as in Kyverno.
const OPEN_REPEAT: u32 = 4096;
const MAX_STEPS: usize = 1 << 18;

pub fn generate(pattern: &str, world: &dyn World) -> Result<String, Error> {
    generate_counting(pattern, world).map(|(text, _)| text)
}

/// The text, and the steps that it took.
pub(super) fn generate_counting(pattern: &str, world: &dyn World) -> Result<(String, usize), Error> {
    if pattern.is_empty() {
        return Err(Error::failed("the pattern is empty"));
    }
    let tree = regex_syntax::parse(&re2::translate(pattern)?).map_err(|_| re2::invalid())?;
    let mut generator = Generator { world, out: String::new(), steps: 0 };
    generator.write(&tree)?;
    Ok((generator.out, generator.steps))
}

struct Generator<'a> {
    world: &'a dyn World,
    out: String,
    steps: usize,
}

impl Generator<'_> {
    fn write(&mut self, tree: &Hir) -> Result<(), Error> {
        self.steps += 1;
        if self.steps + self.out.len() > MAX_STEPS {
            return Err(Error::limit(format!("random text passed the limit of {MAX_STEPS} bytes and steps")));
        }
        match tree.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.out += &String::from_utf8_lossy(&literal.0),
            HirKind::Class(class) => {
                let picked = self.pick(class).ok_or_else(|| Error::failed("the pattern matches no text"))?;
                self.out.push(picked);
            }
            HirKind::Repetition(repetition) => {
                let spread = repetition.max.unwrap_or(OPEN_REPEAT).saturating_sub(repetition.min);
                for _ in 0..repetition.min as usize + self.below(spread as usize + 1) {
                    self.write(&repetition.sub)?;
                }
            }
            HirKind::Capture(capture) => self.write(&capture.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part))?,
            HirKind::Alternation(choices) => self.write(&choices[self.below(choices.len())])?,
        }
        Ok(())
    }

    fn pick(&self, class: &Class) -> Option<char> {
        let Class::Unicode(class) = class else { return None };
        // `.` and negated classes would otherwise give unassigned code points nearly every time.
        let mut printable = ClassUnicode::new([ClassUnicodeRange::new('!', '~')]);
        printable.intersect(class);
        let is_open = class.ranges().last()?.end() == char::MAX && !printable.ranges().is_empty();
        let ranges = if is_open { printable.ranges() } else { class.ranges() };
        let index = self.below(ranges.iter().map(ClassUnicodeRange::len).sum());
        ranges.iter().flat_map(|range| range.start()..=range.end()).nth(index).or(Some(ranges[0].start()))
    }

    fn below(&self, bound: usize) -> usize {
        ((u128::from(self.world.random()) * bound as u128) >> 64) as usize
    }
}
