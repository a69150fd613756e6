//! The grammar of a module: directives, declarations, labels and the shape of instructions.

mod lexer;
mod symbols;

use rustc_hash::FxHashMap;

pub(crate) use self::lexer::Literal;
use self::lexer::{Token, is_word, tokenise};
pub(crate) use self::symbols::Symbols;
use self::symbols::Variables;
use crate::ParseError;
use crate::decode::{Operand, Statement, decode};
use crate::program::{Contents, Instruction, Kernel, Module, Operation, Space, Variable};
use crate::types::Type;

/// The parser adds the line.
type Parsed<T> = Result<T, String>;

const MAX_NESTING: usize = 64;

impl Module {
    /// Parses and decodes every kernel. Unknown directives, instructions and modifiers are errors.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut parser = Parser { tokens: &tokenise(text)?, line: 1 };
        parser.module().map_err(|message| ParseError { line: parser.line, message })
    }
}

struct Parser<'t, 'a> {
    tokens: &'t [Token<'a>],
    /// The line to blame: normally that of the last token taken.
    line: u32,
}

/// The labels of one pair of braces, and the branches within it that still lack a target.
#[derive(Default)]
struct Labels<'a> {
    targets: FxHashMap<&'a str, usize>,
    branches: Vec<(usize, &'a str)>,
}

impl<'a> Parser<'_, 'a> {
    fn peek(&self) -> &'a str {
        self.tokens.first().map_or("", |token| token.text)
    }

    fn next(&mut self) -> Parsed<&'a str> {
        let token = self.tokens.split_off_first().ok_or("the text ends too early")?;
        self.line = token.line;
        Ok(token.text)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek() == text && self.next().is_ok()
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(format!("expected `{text}`, found `{}`", self.peek())) }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let text = self.next()?;
        if is_word(text) { Ok(text) } else { Err(format!("expected a name or number, found `{text}`")) }
    }

    fn literal(&mut self) -> Parsed<Literal> {
        let negated = self.eat("-");
        let text = self.word()?;
        Literal::parse(text, negated).ok_or_else(|| format!("`{text}` is not a number"))
    }

    fn integer(&mut self) -> Parsed<u64> {
        if let Literal::Integer(value) = self.literal()? { Ok(value) } else { Err("expected an integer".into()) }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list that may be empty, and the mark that closes it.
    fn list_until<T>(&mut self, end: &str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let items = if self.peek() == end { Vec::new() } else { self.list(item)? };
        self.expect(end)?;
        Ok(items)
    }

    fn skip_through(&mut self, end: &str) -> Parsed<()> {
        while self.next()? != end {}
        Ok(())
    }

    fn skip_line(&mut self) {
        self.tokens = &self.tokens[self.tokens.partition_point(|token| token.line <= self.line)..];
    }

    fn ty(&mut self) -> Parsed<Type> {
        let name = self.word()?;
        name.strip_prefix('.').and_then(Type::named).ok_or_else(|| format!("`{name}` is not a supported type"))
    }

    fn module(&mut self) -> Parsed<Module> {
        self.expect(".version")?;
        self.word()?;
        self.expect(".target")?;
        self.list(Self::word)?;
        self.expect(".address_size")?;
        self.expect("64")?;
        let (mut kernels, mut variables) = (Vec::<Kernel>::new(), Variables::default());
        while !self.tokens.is_empty() {
            match self.next()? {
                ".visible" | ".weak" | ".extern" => {}
                ".file" => self.skip_line(),
                ".section" => self.skip_through("}")?,
                ".pragma" => self.skip_through(";")?,
                ".global" => self.variable_statement(Space::Global, &mut variables)?,
                ".const" => self.variable_statement(Space::Const, &mut variables)?,
                ".shared" => self.variable_statement(Space::Shared, &mut variables)?,
                ".entry" => match self.word()? {
                    name if kernels.iter().any(|kernel| kernel.name == name) => {
                        return Err(format!("`{name}` is declared twice"));
                    }
                    name => kernels.push(self.kernel(name, variables.clone())?),
                },
                other => return Err(format!("`{other}` is not a supported directive")),
            }
        }
        Ok(Module { kernels })
    }

    fn variable_statement(&mut self, space: Space, variables: &mut Variables<'a>) -> Parsed<()> {
        self.variable(space, variables, &mut 0)?;
        self.expect(";")
    }

    /// Declares a variable. A parameter is laid out after the `parameter_bytes` before it.
    fn variable(&mut self, space: Space, variables: &mut Variables<'a>, parameter_bytes: &mut usize) -> Parsed<()> {
        let alignment = if self.eat(".align") { Some(self.integer()?) } else { None };
        let ty = self.ty()?;
        let alignment = alignment.unwrap_or(ty.bytes() as u64);
        if !alignment.is_power_of_two() || alignment > Variable::MAX_BYTES / 2 {
            return Err(format!("{alignment} is not a supported alignment"));
        }
        // These describe what a pointer parameter points at.
        while [".ptr", ".global", ".align"].iter().any(|attribute| self.peek().starts_with(attribute)) {
            if self.next()?.ends_with(".align") {
                self.integer()?;
            }
        }
        let name = self.word()?;
        let mut size = Some(ty.bytes() as u64);
        while self.eat("[") {
            let extent = if self.peek() == "]" { None } else { Some(self.integer()?) };
            size = size.zip(extent).map(|(size, extent)| size.saturating_mul(extent));
            self.expect("]")?;
        }
        let mut contents = Contents::Undefined;
        if matches!(space, Space::Global | Space::Const) {
            let bytes = self.initialiser(ty)?;
            if *size.get_or_insert(bytes.len() as u64) < bytes.len() as u64 {
                return Err(format!("`{name}` has too many initial values"));
            }
            contents = Contents::Bytes(bytes);
        }
        let size = match size {
            Some(size @ ..=Variable::MAX_BYTES) => Some(size as usize),
            None if space == Space::Shared => None,
            _ => return Err(format!("`{name}` needs a size of at most {} bytes", Variable::MAX_BYTES)),
        };
        if let (Space::Param, Some(size)) = (space, size) {
            let offset = parameter_bytes.next_multiple_of(alignment as usize);
            (contents, *parameter_bytes) = (Contents::Parameter(offset), offset + size);
        }
        let list = &mut variables.list;
        // Arrays of dynamic shared memory are all names for the same bytes.
        let alias = list.iter().position(|other| size.is_none() && other.size.is_none());
        let index = alias.unwrap_or(list.len());
        if index == Variable::MAX_COUNT {
            return Err(format!("a kernel may see at most {} variables and parameters", Variable::MAX_COUNT));
        }
        let address = (index as u64 + 1) * Variable::SPACING + alignment;
        match alias {
            Some(index) => list[index].address = list[index].address.max(address),
            None => list.push(Variable { name: name.into(), space, address, size, contents }),
        }
        variables.indices.insert(name, index);
        Ok(())
    }

    fn initialiser(&mut self, ty: Type) -> Parsed<Vec<u8>> {
        let value = |parser: &mut Self| parser.literal()?.encode(ty);
        let values = if !self.eat("=") {
            Vec::new()
        } else if self.eat("{") {
            self.list_until("}", value)?
        } else {
            vec![value(self)?]
        };
        Ok(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(ty.bytes())).collect())
    }

    fn kernel(&mut self, name: &str, variables: Variables<'a>) -> Parsed<Kernel> {
        let mut kernel = Kernel { name: name.into(), ..Kernel::default() };
        let mut symbols = Symbols::default();
        symbols.variables = variables;
        if self.eat("(") {
            self.list_until(")", |parser| {
                parser.expect(".param")?;
                parser.variable(Space::Param, &mut symbols.variables, &mut kernel.parameter_bytes)
            })?;
        }
        loop {
            match self.next()? {
                "{" => break,
                ".reqntid" => kernel.required_block = Some(self.extents()?),
                ".maxntid" => kernel.max_threads = Some(crate::launch::volume(self.extents()?)),
                ".minnctapersm" | ".maxnreg" => drop(self.integer()?),
                ".pragma" => self.skip_through(";")?,
                other => return Err(format!("`{other}` is not a supported directive")),
            }
        }
        let code = self.body(&mut symbols)?;
        Ok(Kernel { code, variables: symbols.variables.list, registers: symbols.registers, ..kernel })
    }

    fn extents(&mut self) -> Parsed<[u32; 3]> {
        let extents = self.list(|parser| u32::try_from(parser.integer()?).map_err(|error| error.to_string()))?;
        if extents.len() > 3 {
            return Err("a block has at most three extents".into());
        }
        Ok(std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)))
    }

    /// Everything after a kernel's opening brace.
    fn body(&mut self, symbols: &mut Symbols<'a>) -> Parsed<Vec<Instruction>> {
        let mut code = Vec::<Instruction>::new();
        let (mut labels, mut outer_labels) = (Labels::default(), Vec::new());
        symbols.open_scope();
        loop {
            match self.next()? {
                "{" if outer_labels.len() == MAX_NESTING => return Err(format!("braces nest over {MAX_NESTING} deep")),
                "{" => {
                    symbols.open_scope();
                    outer_labels.push(std::mem::take(&mut labels));
                }
                "}" => {
                    symbols.close_scope();
                    let Labels { targets, mut branches } = labels;
                    branches.retain(|&(at, label)| {
                        targets.get(label).map(|&target| code[at].operation = Operation::Branch(target)).is_none()
                    });
                    if let Some(outer) = outer_labels.pop() {
                        labels = outer;
                        labels.branches.append(&mut branches);
                    } else if let Some(&(at, label)) = branches.first() {
                        self.line = code[at].line;
                        return Err(format!("there is no label `{label}`"));
                    } else {
                        let (line, operation) = (self.line, Operation::Exit);
                        code.push(Instruction { line, guard: None, operation, outputs: vec![], inputs: vec![] });
                        return Ok(code);
                    }
                }
                ".reg" => self.registers(symbols)?,
                ".shared" => self.variable_statement(Space::Shared, &mut symbols.variables)?,
                ".local" => self.variable_statement(Space::Local, &mut symbols.variables)?,
                ".loc" => self.skip_line(),
                ".pragma" => self.skip_through(";")?,
                label if self.eat(":") => {
                    if labels.targets.insert(label, code.len()).is_some() {
                        return Err(format!("`{label}` is declared twice"));
                    }
                }
                first => {
                    let statement = self.statement(first)?;
                    self.line = statement.line;
                    let (instruction, label) = decode(statement, symbols)?;
                    labels.branches.extend(label.map(|label| (code.len(), label)));
                    code.push(instruction);
                }
            }
        }
    }

    fn registers(&mut self, symbols: &mut Symbols<'a>) -> Parsed<()> {
        let bits = self.ty()?.bits;
        self.list(|parser| {
            let (name, mut count) = (parser.word()?, None);
            if parser.eat("<") {
                count = Some(parser.integer()?);
                parser.expect(">")?;
            }
            symbols.declare_register(name, bits, count)
        })?;
        self.expect(";")
    }

    fn statement(&mut self, first: &'a str) -> Parsed<Statement<'a>> {
        let line = self.line;
        let (guard, mnemonic) = if first == "@" { (Some(self.scalar()?), self.word()?) } else { (None, first) };
        Ok(Statement { line, guard, mnemonic, operands: self.list_until(";", Self::operand)? })
    }

    fn operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("{") {
            return Ok(Operand::Vector(self.list_until("}", Self::scalar)?));
        }
        if self.eat("[") {
            let inner = self.scalar()?;
            self.expect("]")?;
            return Ok(Operand::Address(Box::new(inner)));
        }
        let first = self.scalar()?;
        Ok(if self.eat("|") { Operand::Pair(Box::new([first, self.scalar()?])) } else { first })
    }

    fn scalar(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("!") {
            return Ok(Operand::Not(self.word()?));
        }
        if self.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return Ok(Operand::Literal(self.literal()?));
        }
        let name = self.word()?;
        Ok(if self.eat("+") { Operand::Offset(name, self.integer()?) } else { Operand::Name(name) })
    }
}
