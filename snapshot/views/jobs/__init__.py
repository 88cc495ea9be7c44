"""Work over all the elements of a view, such as a filter's."""
