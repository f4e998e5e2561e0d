# SPDX-License-Identifier: BSD-3-Clause
example_sensor = executable('sensor', 'sensor.c', dependencies: example_common_dep)
