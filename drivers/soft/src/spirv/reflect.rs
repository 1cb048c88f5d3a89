//! Reads from SPIR-V what OpenCL does not tell: each kernel's parameters, and the sizes of specialisation constants.
//!
//! Only the few instructions that say so are decoded, so modules with any extension pass.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

mod op {
    pub(super) const ENTRY_POINT: u32 = 15;
    pub(super) const EXECUTION_MODE: u32 = 16;
    pub(super) const TYPE_BOOL: u32 = 20;
    pub(super) const TYPE_INT: u32 = 21;
    pub(super) const TYPE_FLOAT: u32 = 22;
    pub(super) const TYPE_VECTOR: u32 = 23;
    pub(super) const TYPE_ARRAY: u32 = 28;
    pub(super) const TYPE_STRUCT: u32 = 30;
    pub(super) const TYPE_POINTER: u32 = 32;
    pub(super) const TYPE_FUNCTION: u32 = 33;
    pub(super) const TYPE_FORWARD_POINTER: u32 = 39;
    pub(super) const CONSTANT: u32 = 43;
    pub(super) const SPEC_CONSTANT_TRUE: u32 = 48;
    pub(super) const SPEC_CONSTANT_FALSE: u32 = 49;
    pub(super) const SPEC_CONSTANT: u32 = 50;
    pub(super) const FUNCTION: u32 = 54;
    pub(super) const DECORATE: u32 = 71;
}

const KERNEL_MODEL: u32 = 6;
const LOCAL_SIZE_MODE: u32 = 17;
const SUBGROUP_SIZE_MODE: u32 = 35;
const WORKGROUP_CLASS: u32 = 4;
const FUNCTION_CLASS: u32 = 7;
const SPEC_ID_DECORATION: u32 = 1;
const PACKED_DECORATION: u32 = 10;
const LINKAGE_DECORATION: u32 = 41;
const IMPORT_LINKAGE: u32 = 1;

/// What a kernel takes in one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Address,
    LocalMemory,
    /// A scalar, a vector or a structure, of this many bytes.
    Value(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) name: CString,
    /// `None` if one of them is an image, a sampler or another type without a layout.
    pub(crate) parameters: Option<Vec<Parameter>>,
    /// Zeros, unless it demands one.
    pub(crate) group_size: [u32; 3],
    /// Zero, unless it demands one.
    pub(crate) sub_group_size: u32,
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    alignment: usize,
}

impl Layout {
    const POINTER: Self = Self::natural(8);

    const fn natural(size: usize) -> Self {
        Self { size, alignment: if size == 0 { 1 } else { size } }
    }
}

/// A specialisation constant: where its instruction starts, and the bytes of its value.
struct Constant {
    at: usize,
    size: usize,
}

/// One SPIR-V module.
#[derive(Default)]
pub(super) struct Reflection {
    pub(super) kernels: Vec<Signature>,
    /// The symbols that it declares and does not define. Some are the compiler's to provide.
    pub(super) imports: Vec<CString>,
    words: Vec<u32>,
    constants: Vec<(u32, Constant)>,
}

impl Reflection {
    /// Reads a module, or says what is wrong with it.
    pub(super) fn new(bytes: &[u8]) -> Result<Self, String> {
        let (words, rest) = bytes.as_chunks();
        let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
        if words.len() < HEADER_WORDS || words[0] != MAGIC || !rest.is_empty() {
            return Err("the module is not SPIR-V: that is a header, and then whole little-endian words".into());
        }
        let mut reader = Reader::default();
        let mut at = HEADER_WORDS;
        while let Some(&first) = words.get(at) {
            let end = at + (first >> 16) as usize;
            let operands = words.get(at + 1..end);
            let operands = operands.ok_or_else(|| format!("the SPIR-V is damaged or cut short at byte {}", at * 4))?;
            reader.read(at, first & 0xffff, operands);
            at = end;
        }
        Ok(Self { words, ..reader.found })
    }

    /// Makes what `value` gives the default of constant `id`, if the module has it. `value` is told the size.
    pub(super) fn specialise(&mut self, id: u32, value: impl Fn(usize) -> u64) {
        for (_, Constant { at, size }) in self.constants.iter().filter(|constant| constant.0 == id) {
            let (bits, first) = (value(*size), self.words[*at]);
            if first & 0xffff == op::SPEC_CONSTANT {
                let literal = &mut self.words[at + 3..at + (first >> 16) as usize];
                literal.iter_mut().zip([bits, bits >> 32]).for_each(|(word, bits)| *word = bits as u32);
            } else {
                let opcode = if bits == 0 { op::SPEC_CONSTANT_FALSE } else { op::SPEC_CONSTANT_TRUE };
                self.words[*at] = first & !0xffff | opcode;
            }
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}

/// What has been seen so far, by result id. SPIR-V declares entry points, then decorations, then types, then functions.
#[derive(Default)]
struct Reader {
    found: Reflection,
    entry_points: HashMap<u32, Vec<usize>>,
    spec_ids: HashMap<u32, u32>,
    packed: HashSet<u32>,
    numbers: HashMap<u32, u32>,
    layouts: HashMap<u32, Layout>,
    /// Each pointer type's storage class and pointee.
    pointers: HashMap<u32, (u32, u32)>,
    function_types: HashMap<u32, Vec<u32>>,
}

impl Reader {
    fn read(&mut self, at: usize, opcode: u32, operands: &[u32]) {
        if let Some(layout) = self.layout(opcode, operands) {
            self.layouts.insert(operands[0], layout);
        }
        match (opcode, operands) {
            (op::ENTRY_POINT, &[KERNEL_MODEL, function, ref name @ ..]) => {
                self.entry_points.entry(function).or_default().push(self.found.kernels.len());
                self.found.kernels.push(Signature { name: string(name), ..Signature::default() });
            }
            (op::EXECUTION_MODE, &[function, LOCAL_SIZE_MODE, x, y, z]) => {
                self.describe(function, |kernel| kernel.group_size = [x, y, z]);
            }
            (op::EXECUTION_MODE, &[function, SUBGROUP_SIZE_MODE, size]) => {
                self.describe(function, |kernel| kernel.sub_group_size = size);
            }
            (op::DECORATE, &[target, SPEC_ID_DECORATION, id]) => _ = self.spec_ids.insert(target, id),
            (op::DECORATE, &[target, PACKED_DECORATION]) => _ = self.packed.insert(target),
            (op::DECORATE, &[_, LINKAGE_DECORATION, ref name @ .., IMPORT_LINKAGE]) => {
                self.found.imports.push(string(name));
            }
            (op::TYPE_POINTER, &[id, class, pointee]) => _ = self.pointers.insert(id, (class, pointee)),
            (op::TYPE_FUNCTION, &[id, _, ref parameters @ ..]) => _ = self.function_types.insert(id, parameters.into()),
            (op::CONSTANT, &[_, id, number, ..]) => _ = self.numbers.insert(id, number),
            (op::SPEC_CONSTANT | op::SPEC_CONSTANT_TRUE | op::SPEC_CONSTANT_FALSE, &[kind, id, ..]) => {
                if let Some((&spec_id, layout)) = self.spec_ids.get(&id).zip(self.layouts.get(&kind)) {
                    self.found.constants.push((spec_id, Constant { at, size: layout.size.min(8) }));
                }
            }
            (op::FUNCTION, &[_, function, _, kind]) if self.entry_points.contains_key(&function) => {
                let kinds = self.function_types.get(&kind);
                let parameters = kinds.and_then(|kinds| kinds.iter().map(|&kind| self.parameter(kind)).collect());
                self.describe(function, |kernel| kernel.parameters.clone_from(&parameters));
            }
            _ => {}
        }
    }

    fn describe(&mut self, function: u32, change: impl Fn(&mut Signature)) {
        for &index in self.entry_points.get(&function).into_iter().flatten() {
            change(&mut self.found.kernels[index]);
        }
    }

    /// How OpenCL C lays out the type that an instruction declares.
    fn layout(&self, opcode: u32, operands: &[u32]) -> Option<Layout> {
        match (opcode, operands) {
            (op::TYPE_BOOL, [_]) => Some(Layout::natural(1)),
            (op::TYPE_INT | op::TYPE_FLOAT, [_, bits, ..]) => Some(Layout::natural(bits.div_ceil(8) as usize)),
            (op::TYPE_POINTER | op::TYPE_FORWARD_POINTER, [_, ..]) => Some(Layout::POINTER),
            (op::TYPE_VECTOR, [_, element, count]) => {
                let lanes = count.checked_next_power_of_two()? as usize;
                self.layouts.get(element)?.size.checked_mul(lanes).map(Layout::natural)
            }
            (op::TYPE_ARRAY, [_, element, length]) => {
                let element = self.layouts.get(element)?;
                Some(Layout { size: element.size.checked_mul(*self.numbers.get(length)? as usize)?, ..*element })
            }
            (op::TYPE_STRUCT, [id, members @ ..]) => {
                let mut whole = Layout::natural(0);
                for member in members {
                    let member = self.layouts.get(member)?;
                    let alignment = if self.packed.contains(id) { 1 } else { member.alignment };
                    whole.size = whole.size.checked_next_multiple_of(alignment)?.checked_add(member.size)?;
                    whole.alignment = whole.alignment.max(alignment);
                }
                Some(Layout { size: whole.size.checked_next_multiple_of(whole.alignment)?, ..whole })
            }
            _ => None,
        }
    }

    fn parameter(&self, kind: u32) -> Option<Parameter> {
        let value = |kind| self.layouts.get(&kind).map(|layout| Parameter::Value(layout.size));
        match self.pointers.get(&kind) {
            Some((WORKGROUP_CLASS, _)) => Some(Parameter::LocalMemory),
            // A structure that is passed by value.
            Some(&(FUNCTION_CLASS, pointee)) => value(pointee),
            Some(_) => Some(Parameter::Address),
            None => value(kind),
        }
    }
}

fn string(words: &[u32]) -> CString {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(instructions: &[(u32, &[u32])]) -> Vec<u8> {
        let encode =
            |&(opcode, operands): &(u32, &[u32])| [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat();
        let words = [MAGIC, 0x1_0000, 0, 100, 0].into_iter().chain(instructions.iter().flat_map(encode));
        words.flat_map(u32::to_le_bytes).collect()
    }

    fn with_kernel() -> Vec<u8> {
        module(&[
            (op::ENTRY_POINT, &[KERNEL_MODEL, 50, u32::from(b'k')]),
            (op::EXECUTION_MODE, &[50, LOCAL_SIZE_MODE, 4, 2, 1]),
            (op::DECORATE, &[8, PACKED_DECORATION]),
            (op::DECORATE, &[60, LINKAGE_DECORATION, u32::from(b'f'), IMPORT_LINKAGE]),
            (op::TYPE_INT, &[1, 8, 0]),
            (op::TYPE_FLOAT, &[2, 32]),
            (op::TYPE_VECTOR, &[3, 2, 3]),
            (op::TYPE_POINTER, &[4, 5, 2]),
            (op::CONSTANT, &[1, 5, 3]),
            (op::TYPE_ARRAY, &[6, 1, 5]),
            (op::TYPE_STRUCT, &[7, 1, 4, 6]),
            (op::TYPE_STRUCT, &[8, 1, 4, 6]),
            (op::TYPE_POINTER, &[9, FUNCTION_CLASS, 7]),
            (op::TYPE_POINTER, &[10, FUNCTION_CLASS, 8]),
            (op::TYPE_POINTER, &[11, WORKGROUP_CLASS, 2]),
            (op::TYPE_FUNCTION, &[12, 0, 1, 3, 4, 9, 10, 11]),
            (op::FUNCTION, &[0, 50, 0, 12]),
        ])
    }

    #[test]
    fn parameters_are_laid_out_as_in_c() {
        use Parameter::*;

        let found = Reflection::new(&with_kernel()).unwrap();

        let parameters = Some(vec![Value(1), Value(16), Address, Value(24), Value(12), LocalMemory]);
        let kernel = Signature { name: c"k".into(), parameters, group_size: [4, 2, 1], sub_group_size: 0 };
        assert_eq!((found.kernels, found.imports), (vec![kernel], vec![c"f".into()]));
    }

    #[test]
    fn a_constant_takes_as_many_bytes_as_its_type_has() {
        let with = |flag, short, long: [u32; 2]| {
            module(&[
                (op::DECORATE, &[4, SPEC_ID_DECORATION, 0]),
                (op::DECORATE, &[5, SPEC_ID_DECORATION, 1]),
                (op::DECORATE, &[6, SPEC_ID_DECORATION, 2]),
                (op::TYPE_BOOL, &[1]),
                (op::TYPE_INT, &[2, 16, 0]),
                (op::TYPE_FLOAT, &[3, 64]),
                (flag, &[1, 4]),
                (op::SPEC_CONSTANT, &[2, 5, short]),
                (op::SPEC_CONSTANT, &[3, 6, long[0], long[1]]),
            ])
        };
        let mut found = Reflection::new(&with(op::SPEC_CONSTANT_FALSE, 0, [0, 0])).unwrap();

        (0..4).for_each(|id| found.specialise(id, |size| 0x0807_0605_0403_0201 >> (64 - size * 8)));

        assert_eq!(found.to_bytes(), with(op::SPEC_CONSTANT_TRUE, 0x0807, [0x0403_0201, 0x0807_0605]));
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let whole = with_kernel();
        assert!(Reflection::new(&whole[..whole.len() - 4]).is_err_and(|error| error.contains("cut short")));
        assert!(Reflection::new(&whole[1..]).is_err_and(|error| error.contains("not SPIR-V")));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            assert!(Reflection::new(&damaged).ok().is_none_or(|found| found.to_bytes() == damaged));
        }
    }
}
