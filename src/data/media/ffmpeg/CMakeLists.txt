pkg_check_modules(ffmpeg REQUIRED IMPORTED_TARGET libavformat>=60.16 libavcodec libavutil libswscale)
keel_module(ffmpeg SOURCES frames.cpp stream.cpp LIBRARIES PkgConfig::ffmpeg)
add_dependencies(keel_data keel_ffmpeg)
set(ffmpeg_module "${ffmpeg_module}" PARENT_SCOPE)
