foreach(tool exec run shrink fuzz report bench doctor stat mpirun validate)
  add_subdirectory(${tool})
endforeach()
