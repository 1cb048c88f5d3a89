// The test kernels for drivers that compile SPIR-V. `TEST_KERNELS` in the software driver says what each does, and
// tools/stand-in-gpu/test_kernels.cpp does the same on the host. To rebuild test_kernels.spv, with Intel's ocloc:
//
//   ocloc compile -q -file test_kernels.cl -spv_only -device pvc -options -cl-std=CL2.0 -output_no_suffix

kernel void add_one(global uint *data) { data[get_global_linear_id()] += 1; }

kernel void scale(global uint *data, uint factor) { data[get_global_linear_id()] *= factor; }

kernel void store(global uint *data, uint value) { data[get_global_linear_id()] = value; }

kernel void mix(global uint *target, global const uint *source, uint salt) {
  size_t item = get_global_linear_id();
  target[item] = target[item] * 31 + source[item] + salt;
}

kernel void reverse_groups(global uint *data, local uint *row) {
  size_t item = get_global_linear_id();
  row[get_local_id(0)] = data[item];
  barrier(CLK_LOCAL_MEM_FENCE);
  data[item] = row[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void global_ids(global uint *out) {
  for (uint axis = 0; axis < 3; axis++)
    out[3 * get_global_linear_id() + axis] = get_global_id(axis);
}

kernel void add_one_indirect(global const ulong *table) { ((global uint *)table[0])[get_global_linear_id()] += 1; }
