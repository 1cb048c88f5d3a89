"""Heat spreads over a plate. The program keeps its history on the device, and so runs out of memory."""

import dpnp

SIDE = 1400


def hot_spot() -> dpnp.ndarray:
    plate = dpnp.zeros((SIDE, SIDE), dtype=dpnp.float32)
    plate[600:800, 600:800] = 100
    return plate


def diffuse(plate: dpnp.ndarray, conductivity: dpnp.ndarray) -> None:
    around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    plate[1:-1, 1:-1] += conductivity * (around - 4 * plate[1:-1, 1:-1])


def remember(history: list[dpnp.ndarray], plate: dpnp.ndarray) -> None:
    history.append(plate.copy())


def main() -> None:
    plate, conductivity = hot_spot(), dpnp.full((SIDE - 2, SIDE - 2), 0.2, dtype=dpnp.float32)
    history: list[dpnp.ndarray] = []
    for _ in range(100):
        diffuse(plate, conductivity)
        remember(history, plate)
        plate.sycl_queue.wait()
    print("the middle is at", float(plate[700, 700]))


if __name__ == "__main__":
    main()
