// Several devices in one context. The runner gives two linked cards of two tiles each.
#pragma once

#include "buffers.hpp"
#include "common.hpp"

// Passes a block from each device to the next, and lets each mark it.
inline void relay(const std::string &name, const std::vector<sycl::device> &devices) {
  constexpr std::size_t count = 5000;
  sycl::context context{devices};
  std::vector<sycl::queue> queues;
  std::vector<Word *> blocks;
  for (const auto &device : devices) {
    queues.emplace_back(context, device);
    blocks.push_back(sycl::malloc_device<Word>(count, queues.back()));
  }
  const Words start = counting(count, 3);
  Words wanted = start;
  sycl::event step = queues[0].copy(start.data(), blocks[0], count);
  for (Word index = 1; index < devices.size(); ++index) {
    step = queues[index].copy(blocks[index - 1], blocks[index], count, step);
    step = queues[index].memset(blocks[index] + index, static_cast<int>(index), sizeof(Word), step);
    wanted[index] = index * 0x01010101;
  }
  expect_equal(name + ": a relay", read_back(queues.back(), blocks.back(), count, {step}), wanted);

  // Each device writes a whole buffer, since Intel's v1 adapter does not migrate one before a partial fill.
  sycl::buffer<Word> buffer{start.begin(), start.end()};
  for (auto &queue : queues) {
    sycl::buffer<Word> next{sycl::range{count}};
    queue.submit([&](sycl::handler &handler) {
      handler.copy(sycl::accessor{buffer, handler, sycl::read_only},
                   sycl::accessor{next, handler, sycl::write_only, sycl::no_init});
    });
    queue.wait();
    buffer = next;
  }
  expect_equal(name + ": buffers that migrate", contents(buffer), start);
  for (auto &queue : queues) queue.wait();
  for (Word *block : blocks) sycl::free(block, context);
}

inline void devices() {
  std::vector<sycl::device> cards = sycl::device::get_devices(sycl::info::device_type::gpu);
  expect("there are two cards", cards.size() == 2);
  expect("they are peers", cards[0].ext_oneapi_can_access_peer(cards[1]));
  relay("cards", cards);

  using sycl::info::partition_affinity_domain;
  const auto tiles = cards[1].create_sub_devices<sycl::info::partition_property::partition_by_affinity_domain>(
      partition_affinity_domain::next_partitionable);
  expect("a card has two tiles", tiles.size() == 2);
  expect("a tile knows its card", tiles[1].get_info<sycl::info::device::parent_device>() == cards[1]);
  using memory = sycl::info::device::global_mem_size;
  expect("a tile has half the memory", tiles[0].get_info<memory>() * 2 == cards[1].get_info<memory>());
  relay("tiles", tiles);
}
