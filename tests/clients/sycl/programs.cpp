// Ordinary SYCL, checked for right results. The cases are in headers because icpx takes many
// seconds for each translation unit.

#include "cublas_case.hpp"
#include "image_cases.hpp"
#include "launch_cases.hpp"
#include "memory_cases.hpp"
#include "queue_cases.hpp"

#define CASE(name)                                                                                 \
  Case { #name, name }

int main(int argc, char **argv) {
  return run_cases(argc, argv,
                   {
                       CASE(usm_kinds),
                       CASE(usm_large_copies),
                       CASE(usm_rectangles),
                       CASE(buffers),
                       CASE(buffer_rectangles),
                       CASE(reductions),
                       CASE(local_memory),
                       CASE(device_globals),
                       CASE(offsets_and_required_sizes),
                       CASE(specialization_constants),
                       CASE(scratch_memory),
                       CASE(cooperative_groups),
                       CASE(clusters),
                       CASE(image_round_trips),
                       CASE(image_boxes),
                       CASE(image_pitched_copies),
                       CASE(image_renderer_textures),
                       CASE(image_lines_and_layers),
                       CASE(image_mipmaps),
                       CASE(image_anisotropy),
                       CASE(image_cube_maps),
                       CASE(image_gathers),
                       CASE(image_in_plain_usm),
                       CASE(image_unsampled),
                       CASE(image_accessors),
                       CASE(events_and_barriers),
                       CASE(progress_without_calls),
                       CASE(host_tasks),
                       CASE(profiling),
                       CASE(recorded_graph),
                       CASE(updated_graph),
                       CASE(queue_shared_by_threads),
                       CASE(many_events_and_allocations),
                       CASE(cublas_in_native_command),
                       CASE(usm_freed_in_use),
                       CASE(static_destructors),
                   });
}
